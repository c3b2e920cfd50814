// A short pass of each fuzz target, over the same changes to its seeds every time.
#include <gtest/gtest.h>

#include <algorithm>

#include "codec/samples.hpp"
#include "fuzz/targets.hpp"
#include "support/files.hpp"

namespace keg::fuzz {

void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

namespace {

constexpr int kInputs = 300;

void change(Bytes& bytes, test::Random& random) {
  if (bytes.empty()) return;
  // Headers and indexes lie near an end.
  const std::size_t inward = random.below(std::min<std::size_t>(bytes.size(), 32 << random.below(8)));
  const std::size_t at = random.below(2) == 0 ? inward : bytes.size() - 1 - inward;
  const std::size_t length = std::min<std::size_t>(1 << random.below(4), bytes.size() - at);
  const auto place = bytes.begin() + at;
  switch (random.below(8)) {
    case 0:
      bytes.resize(at);
      break;
    case 1:
      bytes.erase(place, place + length);
      break;
    case 2:
      std::fill_n(place, length, std::byte{0xff});
      break;
    case 3:
      std::fill_n(place, length, std::byte{0});
      break;
    case 4:
      *place = bytes[random.below(bytes.size())];
      break;
    default:
      *place ^= std::byte{1} << random.below(8);
  }
}

class Seeded : public testing::TestWithParam<Target> {};

TEST_P(Seeded, AcceptsItsSeedsAndSurvivesChangesToThem) {
  const Target& target = GetParam();
  const std::vector<Bytes> seeds = target.seeds();
  ASSERT_FALSE(seeds.empty());
  for (const Bytes& seed : seeds) ASSERT_TRUE(target.run(seed)) << test::to_hex(seed);

  test::Random random(1);
  for (int i = 0; i < kInputs; ++i) {
    Bytes bytes = seeds[i % seeds.size()];
    for (std::size_t changes = 1 + random.below(3); changes > 0; --changes) change(bytes, random);
    bytes.shrink_to_fit();  // so that a sanitizer sees any read past the end
    ASSERT_NO_THROW(target.run(bytes)) << test::to_hex(bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Seeded, testing::ValuesIn(all_targets()), [](const auto& info) {
  std::string name = info.param.name;
  std::ranges::replace(name, '-', '_');
  return name;
});

}  // namespace
}  // namespace keg::fuzz
