#pragma once

#include <functional>
#include <optional>

#include "engine/control.hpp"
#include "io/reader.hpp"
#include "tensorkeg/store.hpp"

namespace keg::sets {

struct File {
  io::ReaderPtr reader;
  /// Where its siblings are, if it came from a store.
  std::optional<Location> location{};
};

/// Runs `visit` for each of `count` files beside `member`: many at once, unless they are local.
inline void for_each_shard(const Location& member, std::size_t count, int threads,
                           const std::function<void(std::size_t)>& visit) {
  engine::Control control(threads);
  control.run(count, member.is_local() ? 1 : control.threads(count, engine::kMostRequests, true),
              [&](std::size_t shard, int /*worker*/) { visit(shard); });
}

}  // namespace keg::sets
