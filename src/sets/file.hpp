#pragma once

#include <cerrno>
#include <functional>
#include <optional>

#include "engine/control.hpp"
#include "io/reader.hpp"
#include "store/access.hpp"

namespace keg::sets {

struct File {
  io::ReaderPtr reader;
  /// Where its siblings are, if it came from a store.
  std::optional<Location> location{};
};

/// Runs `open`, which opens the shards that `file` lists. If one is gone because the set has been saved over
/// meanwhile, the error says so, and does not pass for absence.
template <class Open>
auto with_shards(const File& file, const Open& open) {
  try {
    return open();
  } catch (const Error& error) {
    const io::ReaderPtr now =
        error.code() == Code::kNotFound && file.location ? store::try_open(*file.location) : nullptr;
    if (now && now->stamp() != file.reader->stamp()) io::fail_replaced(file.reader->name());
    throw;
  }
}

inline Error missing_shard(const Location& holder, const std::string& name) {
  return {Code::kNotFound,
          fmt::format("{}: the shard {} is missing. Copy or download it into the same folder",
                      printable(holder.name()), quote(name)),
          ENOENT};
}

inline io::ReaderPtr open_shard(const store::Siblings& siblings, const std::string& name) {
  if (io::ReaderPtr reader = siblings.open(name)) return reader;
  throw missing_shard(siblings.member(), name);
}

/// Runs `visit` for each of `count` files beside `member`: many at once, unless they are local.
inline void for_each_shard(const Location& member, std::size_t count, int threads,
                           const std::function<void(std::size_t)>& visit) {
  engine::Control control(threads);
  control.run(count, member.is_local() ? 1 : control.threads(count, engine::kMostRequests, true),
              [&](std::size_t shard, int /*worker*/) { visit(shard); });
}

}  // namespace keg::sets
