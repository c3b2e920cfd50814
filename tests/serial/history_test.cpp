#include <filesystem>

#include "serial/checks.hpp"
#include "serial/releases.hpp"
#include "tensorkeg/typed.hpp"

namespace keg::test::history {

using namespace std::chrono_literals;
using release1::Adam, release1::Sgd, release2::Lion;

std::filesystem::path file_of(std::size_t release) {
  return golden("releases/" + std::to_string(release) + ".keg");
}

/// `expected` is what this release makes of each earlier one's file.
template <class Run>
void expect_release(const Run& sample, std::vector<Run> expected) {
  expected.push_back(sample);
  EXPECT_EQ(serial::borrowed_value(sample), load(file_of(expected.size())));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(i + 1);
    EXPECT_TRUE(load<Run>(file_of(i + 1)) == expected[i]);
    Run reused = sample;
    load_into(file_of(i + 1), reused);
    EXPECT_TRUE(reused == expected[i]);
  }
}

TEST(Releases, EachReadsAllTheEarlierOnes) {
  expect_release(release1::sample(), {});
  expect_release(release2::sample(),
                 {{{1, 2, 3, 4}, release2::Activation::kGelu, Adam{{5, 6}}, 42, 0.5F, 100, 1.5}});
  using enum release3::Activation;
  expect_release(release3::sample(), {{{1, 2, 3, 4}, kGaussian, Adam{{5, 6}}, 42, 0.5F, 1.5},
                                      {{1, 2}, kRelu, Sgd{0.75F}, 7, 0.25F, 2}});
  expect_release(release4::sample(), {{{1, 2, 3, 4}, kGaussian, Adam{{5, 6}}, 42, 0.5F, 1500ms},
                                      {{1, 2}, kRelu, Sgd{0.75F}, 7, 0.25F, 2s},
                                      {{0.1, 0.2}, kTanh, Lion{}, UINT64_MAX, 0.125F, 3s}});
  expect_release(release5::sample(), {{{{{1, 2, 3, 4}, kGaussian}}, Adam{{5, 6}}, 42, 0.5F, 1500ms},
                                      {{{{1, 2}, kRelu}}, Sgd{0.75F}, 7, 0.25F, 2s},
                                      {{{{0.1, 0.2}, kTanh}}, Lion{}, UINT64_MAX, 0.125F, 3s},
                                      {{{{8, 9}, kGaussian}}, Adam{{1}}, 4, 1, 250ms}});
}

TEST(Releases, ListsAndNumbersStillLoad) {
  const Value tree = load(golden("releases/positions.keg"));
  EXPECT_EQ(tree["activation"], Value(1));
  EXPECT_EQ(tree["optimiser"], Value::tuple({1, Map{{"moments", List{5.0, 6.0}}}}));
  EXPECT_TRUE(load<release1::Run>(golden("releases/positions.keg")) == release1::sample());
}

TEST(Releases, AnOlderOneRefusesWhatItWouldMisread) {
  EXPECT_FAILS(load<release1::Run>(file_of(2)), Code::kMismatch, "2.keg: \"seed\"", "no such field");
  EXPECT_TRUE(load<release1::Run>(file_of(2), {.strict = false}) ==
              (release1::Run{release1::Activation::kRelu, 0.25F, {1, 2}, Sgd{0.75F}, 10, 2}));
  EXPECT_FAILS(load<release2::Run>(file_of(3), {.strict = false}), Code::kMismatch, "\"seed\"",
               "out of range");
  EXPECT_FAILS(load<release1::Run>(file_of(3), {.strict = false}), Code::kMismatch, "\"activation\"",
               "no enumerator \"kTanh\". It has kRelu, kGelu");
  EXPECT_FAILS(load<release3::Run>(file_of(4), {.strict = false}), Code::kMismatch,
               "version 1 at most, found version 2");
}

TEST(History, NamesTheFieldThatIsWrong) {
  const auto take = [](const Map& fields) { return from_value<std::vector<release3::Run>>(List{fields}); };
  EXPECT_FAILS(take({}), Code::kMismatch, "\"0.weights\"", "required");
  EXPECT_FAILS(take({{"lr", 1}, {"rate", 2}}), Code::kMismatch, "\"0.rate\"", "also stored as \"lr\"");
  EXPECT_FAILS(take({{"weights", List{}}, {"lr", "high"}}), Code::kMismatch, "\"0.lr\"", "string");
  EXPECT_FAILS(take({{"weights", List{}}, {0, 1}}), Code::kMismatch, "\"0.0\"", "no such field");
  EXPECT_FAILS(take({{"weights", List{}}, {"optimiser", Value::tuple({"Muon", Map{}})}}), Code::kMismatch,
               "\"0.optimiser\"", "no alternative \"Muon\". It has Lion, Adam, Sgd");
  EXPECT_FAILS(take({{"__version__", "2"}}), Code::kMismatch, "\"0\"", "not a version number");
  EXPECT_FAILS(take({{"__version__", 0}}), Code::kMismatch, "the oldest that can be read is 1");
}

}  // namespace keg::test::history
