#include "tensorkeg/serial/value.hpp"

#include <complex>
#include <map>
#include <set>
#include <unordered_map>

#include "serial/checks.hpp"

namespace keg::test {
namespace {

using std::string, std::vector;
using wire::Native, wire::Oxicode, wire::Tvm;

TEST(TypedTensor, MatchesGoldenFiles) {
  const Tensor matrix = tensor_of<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  expect_golden<Tvm>(matrix, "tvm/tensor_f32_2x3.bin");
  expect_golden<Tvm>(Tensor::empty(DType::kF32, {0}), "tvm/tensor_f32_empty.bin");
  expect_golden<Oxicode>(matrix, "torsh/tensor_f32_2x3.bin");
  expect_golden<Oxicode>(tensor_of({3.0, 12.75}, {2}).with_attributes({.saved_on = {Device::kCuda, 1}}),
                         "torsh/tensor_f64_cuda1.bin");
  using Params = std::tuple<std::uint64_t, std::uint64_t, vector<string>, vector<Tensor>>;
  expect_golden<Tvm>(Params{0xF7E58D4F05049CB7, 0, {"x"}, {tensor_of<std::uint8_t>({255, 0, 62, 22}, {4})}},
                     "tvm/one.params");
}

TEST(TypedTensor, NativeKeepsAttributesAndWritesAViewsOwnElements) {
  const Attributes attributes{Framework::kTorch, true, {Device::kCuda, 1}, "s", {{"k", "v"}}};
  const Tensor view =
      tensor_of<std::uint8_t>({1, 2, 3}, {3}).slice({{.step = -2}}).with_attributes(attributes);
  expect_hex<Native>(view,
                     "03 027538 01 02 0000 0200000000000000 0000000000"
                     "05 02 01 02 02000000 01000000 0173 01 016b 0176  02 0301");
  EXPECT_EQ(decode<Tensor>(encode(view)).attributes(), attributes);
}

TEST(TypedTensor, FailuresReachTheCallsThatDoNotThrow) {
  Bytes bytes = encode(tensor_of<std::uint8_t>({1, 2}, {2}));
  bytes[2] = std::byte{'x'};
  EXPECT_EQ(try_decode_into(bytes, Tensor()).message(), "unknown dtype \"x8\"");
  EXPECT_EQ(try_encode_into<Tvm>(bytes, Tensor::empty(DType::kU4, {2})).code(), Code::kUnsupported);
}

enum class Activation { kRelu, kGelu };

struct Optimiser {
  float rate = 0.5F;
  std::optional<std::uint8_t> warm_up;
  bool operator==(const Optimiser&) const = default;
};

struct Config {
  string name;
  Activation activation{};
  int sizes[2] = {};
  vector<Optimiser> stages;
  std::unordered_map<string, bool> flags;
  Tensor mean;
  bool operator==(const Config&) const = default;
};

TEST(ToValue, NamesTheFieldsOfAPlainStruct) {
  const Config config{"tiny",        Activation::kGelu,           {3, 4},
                      {{0.25F, {}}}, {{"b", true}, {"a", false}}, tensor_of({1.0F}, {1})};
  const Value tree = Map{{"name", "tiny"},
                         {"activation", "kGelu"},
                         {"sizes", List{3, 4}},
                         {"stages", List{Map{{"rate", 0.25}, {"warm_up", nullptr}}}},
                         {"flags", Map{{"a", false}, {"b", true}}},
                         {"mean", config.mean}};
  EXPECT_EQ(to_value(config), tree);
  EXPECT_EQ(from_value<Config>(tree), config);
  EXPECT_TRUE(from_value<Config>(to_value(config)).mean.is_tied_to(config.mean));
}

struct Listed {
  int kept = 0;
  int scratch = 0;
  using KegFields = Fields<&Listed::kept>;
};

TEST(ToValue, NamesListedFields) { EXPECT_EQ(to_value(Listed{1, 2}), Value(Map{{"kept", 1}})); }

template <class T>
void expect_tree(const T& typed, const Value& tree) {
  EXPECT_EQ(to_value(typed), tree);
  EXPECT_TRUE(from_value<T>(tree) == typed);
}

TEST(ToValue, HoldsEveryKind) {
  expect_tree(std::pair(UINT64_MAX, ~__uint128_t{0}),
              Value::tuple({UINT64_MAX, Value::big_int(from_hex("ffffffffffffffffffffffffffffffff00"))}));
  expect_tree(std::tuple(__int128_t{-1}, std::uint8_t{0}, std::complex(1.0, 2.0)),
              Value::tuple({-1, 0, Value::tuple({1.0, 2.0})}));
  expect_tree(from_hex("00ff"), from_hex("00ff"));
  expect_tree(vector{true, false}, List{true, false});
  expect_tree(std::map<int, string>{{25, "a"}}, Map{{25, "a"}});
  expect_tree(std::map<double, int>{{0.5, 1}}, List{Value::tuple({0.5, 1})});
  expect_tree(std::set{2, 1}, List{1, 2});
  expect_tree(std::variant<int, string>("a"), Value::tuple({"string", "a"}));
  expect_tree(std::optional<Value>(Value()), Value::tuple({nullptr}));
}

TEST(FromValue, KeepsDefaultsAndNamesWhatIsWrong) {
  EXPECT_EQ(from_value<Optimiser>(Map{{"warm_up", 3}}), (Optimiser{0.5F, 3}));
  EXPECT_EQ(from_value<Optimiser>(Record{"argparse.Namespace", Map{{"rate", 2}}}).rate, 2.0F);
  const auto stage = [](const char* key, const Value& value) {
    return from_value<Config>(Map{{"stages", List{Map{{key, value}}}}});
  };
  EXPECT_FAILS(stage("warm_up", 256), Code::kMismatch, "\"stages.0.warm_up\"", "out of range");
  EXPECT_FAILS(stage("warm_up", -1), Code::kMismatch, "out of range");
  EXPECT_FAILS(stage("rate", 1e300), Code::kMismatch, "out of range");
  EXPECT_FAILS(stage("rate", "high"), Code::kMismatch, "stages.0.rate", "float", "string");
  EXPECT_FAILS(stage("rat", 1.0), Code::kMismatch, "stages.0.rat\"", "no such field");
  EXPECT_FAILS(from_value<Config>(Map{{"sizes", List{1, 2, 3}}}), Code::kMismatch,
               "expected 2 items, found 3");
  EXPECT_FAILS(from_value<std::int8_t>(128), Code::kMismatch, "out of range");
}

}  // namespace
}  // namespace keg::test
