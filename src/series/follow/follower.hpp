#pragma once

#include "series/follow/update.hpp"

namespace keg {

struct Follower::Impl {
  Location series;
  FollowOptions options;
  bool keeps_own = false;
  series::Held held{};
  std::shared_ptr<series::Update> prepared{};
};

}  // namespace keg
