#pragma once

#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/tensorkeg.hpp"

namespace keg::test {

using Steps = std::vector<std::int64_t>;

/// A frozen tensor, one that changes a little at each step, and one that is new each time.
inline Value state_at(std::int64_t step, std::int64_t writer = 0) {
  static const Tensor kFrozen = random_tensor(DType::kF32, {3000});
  const Tensor slow = kFrozen.clone();
  slow.values<float>()[step % 3000] = static_cast<float>(writer);
  return Map{{"frozen", kFrozen},
             {"slow", slow},
             {"fresh", random_tensor(DType::kF32, {500}, 2 + step * 7 + writer)},
             {"step", step},
             {"writer", writer}};
}

inline void save_steps(Checkpoints& run, std::int64_t first, std::int64_t last, std::int64_t writer = 0) {
  for (std::int64_t step = first; step <= last; ++step) run.save(step, state_at(step, writer));
  run.wait();
}

/// Loads each listed step in both ways, and returns them.
inline Steps whole_steps(const Location& folder) {
  Checkpoints run(folder);
  const Steps steps = run.steps();
  for (const std::int64_t step : steps) {
    const Value state = run.load(step);
    EXPECT_EQ(state, state_at(step, state["writer"].as_int()));
    EXPECT_EQ(load(run.path(step)), state);
  }
  return steps;
}

/// The steps that have files, with one entry for each file.
inline Steps stored_steps(const Location& folder) {
  Steps steps;
  for (const Store::Entry& entry : folder.store()->list(folder.key())) {
    if (entry.name.starts_with("step-0")) steps.push_back(std::stoll(entry.name.substr(5)));
  }
  std::ranges::sort(steps);
  return steps;
}

inline void flip_bit(const std::filesystem::path& path, std::size_t at) {
  Bytes bytes = read_file(path);
  bytes[at % bytes.size()] ^= std::byte{1};
  write_file(path, bytes);
}

}  // namespace keg::test
