#pragma once

#include <string>
#include <vector>

#include "io/system.hpp"
#include "tensorkeg/options.hpp"
#include "tensorkeg/store.hpp"

// Who may write to a series: the process whose claim sorts highest. Each writes its own and then lists them
// all, so of two at least one sees the other, in any store whose listings show what has been written.
namespace keg::series {

struct Claim {
  /// In the order of their names.
  enum State { kBegun, kClosed, kDismissed };
  std::string term;
  State state = kBegun;

  [[nodiscard]] std::string name() const;
  friend bool operator==(const Claim&, const Claim&) = default;
};

class Claims {
 public:
  explicit Claims(const Location& folder);

  /// The highest last.
  [[nodiscard]] std::vector<Claim> list() const;
  /// One that has begun is held, on a disk, until this process ends or adds another.
  void add(const Claim& claim, const WriteOptions& options);
  void try_remove(const Claim& claim) const;
  /// False only if its process is known to have stopped writing.
  [[nodiscard]] bool may_be_live(const Claim& claim) const;

 private:
  Location folder_;
  io::Fd held_;
};

/// Writes a file whose name is all that matters.
void put_mark(const Location& location, const WriteOptions& options);

}  // namespace keg::series
