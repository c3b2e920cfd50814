#include "series/claims.hpp"

#include <fcntl.h>

#include "core/bytes.hpp"
#include "io/temporary.hpp"
#include "sets/catalog.hpp"
#include "store/access.hpp"

namespace keg::series {

std::string Claim::name() const {
  return term + (state == kBegun ? ".begun" : state == kClosed ? ".closed" : ".dismissed");
}

Claims::Claims(const Location& folder) : folder_(folder.child(sets::kWritersFolder)) {}

std::vector<Claim> Claims::list() const {
  std::vector<Claim> claims;
  for (const Store::Entry& entry : store::list(folder_)) {
    for (const Claim::State state : {Claim::kBegun, Claim::kClosed, Claim::kDismissed}) {
      Claim claim{entry.name.substr(0, entry.name.find('.')), state};
      if (sets::is_term(claim.term) && claim.name() == entry.name) claims.push_back(std::move(claim));
    }
  }
  return claims;
}

void Claims::add(const Claim& claim, const WriteOptions& options) {
  folder_.store()->make_folder(folder_.key(), options.durable);
  const Location location = folder_.child(claim.name());
  put_mark(location, options);
  const bool holds = claim.state == Claim::kBegun && location.is_local();
  held_ = holds ? io::Fd::open(AT_FDCWD, location.key().c_str(), O_WRONLY) : io::Fd();
  if (held_) static_cast<void>(io::claim(held_));
}

void Claims::try_remove(const Claim& claim) const { store::try_remove(folder_.child(claim.name())); }

bool Claims::may_be_live(const Claim& claim) const {
  return claim.state == Claim::kBegun &&
         !(folder_.is_local() && io::is_abandoned(AT_FDCWD, folder_.child(claim.name()).key().c_str()));
}

void put_mark(const Location& location, const WriteOptions& options) {
  const auto target = store::create(location, {.atomic = options.atomic, .durable = options.durable}, {});
  // Some tools take an empty object for a folder, and do not copy it.
  target->write(0, as_bytes("tensorkeg\n"));
  target->commit();
}

}  // namespace keg::series
