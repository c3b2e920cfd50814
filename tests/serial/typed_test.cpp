#include "tensorkeg/typed.hpp"

#include <complex>
#include <deque>
#include <map>
#include <set>

#include "serial/checks.hpp"
#include "support/map_store.hpp"
#include "tensorkeg/floats.hpp"

namespace keg::test::typed {

using std::string, std::vector;

struct Half {
  std::uint16_t bits;
  bool operator==(const Half&) const = default;
};
struct Pixel {
  std::uint8_t colours[3];
  bool operator==(const Pixel&) const = default;
};

}  // namespace keg::test::typed

template <>
struct keg::Serializer<keg::test::typed::Half> : keg::Bitwise {
  static constexpr DType kDType = DType::kF16;
};
template <>
struct keg::Serializer<keg::test::typed::Pixel> : keg::Bitwise {};

namespace keg::test::typed {

template <class T>
Bytes saved(const T& state, const WriteOptions& options = {}) {
  Bytes bytes;
  save(bytes, state, options);
  return bytes;
}

struct Layer {
  vector<float> weights;
  int rank = 1;
  bool operator==(const Layer&) const = default;
};

struct State {
  std::int64_t step = 0;
  Layer first{.weights = {}, .rank = 5};
  vector<Layer> layers;
  std::map<string, vector<float>> moments;
  Tensor mean;
  bool operator==(const State&) const = default;
};

State state_of(float x) {
  return {7, {{x, 2}, 3}, {{{3, x, 5}, 2}, {{}, 4}}, {{"m", {x}}}, tensor_of({x, x}, {2})};
}

TEST(Typed, SavesAStructAsATreeWithTensors) {
  const TempDir folder;
  save(folder / "run.keg", state_of(1));
  const auto layer = [](const Tensor& weights, int rank) {
    return Map{{"weights", weights}, {"rank", rank}};
  };
  const Value tree = Map{
      {"step", 7},
      {"first", layer(tensor_of<float>({1, 2}, {2}), 3)},
      {"layers", List{layer(tensor_of<float>({3, 1, 5}, {3}), 2), layer(Tensor::empty(DType::kF32, {0}), 4)}},
      {"moments", Map{{"m", tensor_of<float>({1}, {1})}}},
      {"mean", tensor_of<float>({1, 1}, {2})}};
  EXPECT_EQ(load(folder / "run.keg"), tree);
  EXPECT_EQ(load<State>(folder / "run.keg"), state_of(1));
  EXPECT_EQ(from_value<State>(tree), state_of(1));
  EXPECT_EQ(from_value<Layer>(open(folder / "run.keg").at("first")), state_of(1).first);
  EXPECT_EQ(load<State>(saved(to_value(state_of(1)))), state_of(1));
  EXPECT_EQ(load<Value>(folder / "run.keg"), tree);
  save(folder / "run.pt", state_of(1));
  EXPECT_EQ(load<State>(folder / "run.pt"), state_of(1));
}

TEST(Typed, BorrowsToSaveAndCopiesForToValue) {
  vector<float> weights{1, 2};
  const Value owned = to_value(weights, Numbers::kTensors);
  EXPECT_EQ(serial::borrowed_value(weights).as_tensor().data(), reinterpret_cast<std::byte*>(weights.data()));
  EXPECT_EQ(to_value(weights), Value(List{1.0, 2.0}));
  weights[0] = 9;
  EXPECT_EQ(owned.as_tensor(), tensor_of<float>({1, 2}, {2}));
}

template <class T>
void expect_stored(const T& typed, const Value& tree) {
  const Bytes bytes = saved(typed);
  EXPECT_EQ(load(bytes), tree);
  EXPECT_TRUE(load<T>(bytes) == typed);
  EXPECT_TRUE(from_value<T>(to_value(typed)) == typed);
}

TEST(Typed, EachContiguousRangeOfNumbersIsATensor) {
  using Row = std::array<std::int16_t, 2>;
  expect_stored(vector<Row>{{1, 2}, {3, 4}, {5, 6}}, tensor_of<std::int16_t>({1, 2, 3, 4, 5, 6}, {3, 2}));
  expect_stored(std::array<std::uint64_t, 1>{UINT64_MAX}, tensor_of<std::uint64_t>({UINT64_MAX}, {1}));
  expect_stored(vector<std::complex<float>>{{1, 2}}, tensor_of<std::complex<float>>({{1, 2}}, {1}));
  expect_stored(vector<Half>{{0x3c00}}, Tensor::share(nullptr, "\x00\x3c", DType::kF16, {1}));
  expect_stored(vector<Pixel>{{{1, 2, 3}}}, Tensor::share(nullptr, "\1\2\3", DType::opaque(3), {1}));
  expect_stored(std::deque<int>{1}, List{1});
  expect_stored(vector{true}, List{true});
  EXPECT_EQ(load<vector<char>>(saved(vector<std::uint8_t>{200})), vector<char>{'\310'});
  EXPECT_EQ(load<vector<char>>(saved(vector<std::int8_t>{-56})), vector<char>{'\310'});
}

TEST(Typed, ConvertsATensorAsItWouldAList) {
  const Bytes matrix = saved(tensor_of<std::int64_t>({1, 2, 3, 300}, {2, 2}));
  EXPECT_EQ(load<vector<vector<double>>>(matrix), (vector<vector<double>>{{1, 2}, {3, 300}}));
  EXPECT_EQ(load<std::set<int>>(saved(vector<std::int8_t>{2, -1})), (std::set{-1, 2}));
  EXPECT_EQ(load<vector<bool>>(saved(tensor_of({true, false}, {2}))), (vector{true, false}));
  EXPECT_EQ(load<Bytes>(saved(vector<std::uint8_t>{255})), from_hex("ff"));
  EXPECT_EQ(load<double>(saved(tensor_of({0.5F}, {}))), 0.5);
  EXPECT_EQ(from_value<vector<int>>(tensor_of({1, 2, 3}, {3}).slice({{.step = -2}})), (vector{3, 1}));

  EXPECT_FAILS(load<vector<vector<std::uint8_t>>>(matrix), Code::kMismatch, "\"1.1\"", "300 is out of range");
  EXPECT_FAILS(load<vector<std::int64_t>>(matrix), Code::kMismatch, "shape [2], found [2, 2]");
  EXPECT_FAILS(load<vector<int>>(matrix), Code::kMismatch, "\"0\"", "one value, found a i64 [2] tensor");
  EXPECT_FAILS(load<vector<int>>(saved(vector{0.5})), Code::kMismatch, "integer", "float");
  EXPECT_FAILS(load<vector<float>>(saved(vector{1e300})), Code::kMismatch, "out of range");
  EXPECT_FAILS(load<vector<int>>(saved(vector<Half>(1))), Code::kMismatch, "integer", "float");
  EXPECT_FAILS(load<vector<float>>(saved(Tensor::empty(DType::kC32, {1}))), Code::kMismatch, "c32 elements");
  EXPECT_FAILS(load<vector<Layer>>(matrix), Code::kMismatch, "list", "tensor");
  EXPECT_FAILS((load<std::array<double, 2>>(saved(vector{0.5}))), Code::kMismatch,
               "expected 2 items, found 1");
  EXPECT_FAILS(load<vector<int>>(saved(tensor_of({1}, {}))), Code::kMismatch, "expected a sequence");
}

TEST(Typed, SmallFloatsAreNumbers) {
  const vector<BF16> halves{BF16(1.5), BF16(-1e30)};
  expect_stored(halves, Tensor::borrow(std::span(halves), {2}));
  expect_stored(std::tuple(F8E4M3FN(448)), Value::tuple({448.0}));
  EXPECT_EQ(to_hex(encode<wire::Plugin>(F16(1))), "003c");
  EXPECT_EQ(load<vector<float>>(saved(halves)), (vector<float>{1.5F, halves[1]}));
  EXPECT_FAILS(load<vector<F16>>(saved(halves)), Code::kMismatch, "\"1\"", "out of range");
  EXPECT_FAILS(from_value<F8E4M3FN>(HUGE_VAL), Code::kMismatch, "out of range");
  EXPECT_TRUE(std::isinf(static_cast<float>(from_value<F16>(HUGE_VAL))));
}

TEST(Typed, NumbersGetCompressionAndDeltas) {
  Layer layer{vector<float>(1 << 20, 1.5F), 1};
  const Bytes base = saved(layer);
  EXPECT_LT(saved(layer, {.compression = Compression::kAuto}).size(), base.size() / 10);
  layer.weights[77] = 2;
  const Bytes delta = saved(layer, {.base = open(base).tree()});
  EXPECT_LT(delta.size(), base.size() / 100);
  EXPECT_EQ(load<Layer>(delta, {.base = open(base).tree()}), layer);

  Layer other{{1}, 9};
  EXPECT_FAILS(load_into(delta, other), Code::kBase, "weights");
  EXPECT_EQ(other, (Layer{{1}, 9}));
  load_into(delta, other, {.base = open(base).tree()});
  EXPECT_EQ(other, layer);
}

TEST(Typed, LoadIntoReusesMemory) {
  State state = state_of(1);
  const auto places = [&] {
    return std::tuple(state.first.weights.data(), state.layers[0].weights.data(), state.moments["m"].data(),
                      state.mean.data());
  };
  const auto before = places();
  state.moments["stale"] = {1};
  state.layers.reserve(8);
  state.layers.emplace_back();
  for (const bool check_first : {true, false}) {
    const State next = state_of(check_first ? 2 : 3);
    load_into(saved(next), state, {.check_first = check_first});
    EXPECT_EQ(state, next);
    EXPECT_EQ(places(), before);
  }

  State other = state_of(4);
  other.mean = tensor_of({1}, {1});
  other.first.weights.assign(1000, 0.25F);
  load_into(saved(other), state);
  EXPECT_EQ(state, other);
}

TEST(Typed, LoadIntoKeepsTensorsTiedOnlyIfTheFileDoes) {
  const Tensor one = tensor_of({1}, {1});
  vector<Tensor> state(2, tensor_of({0}, {1}));
  load_into(saved(List{one, one}), state);
  EXPECT_EQ(state, (vector{one, one}));
  EXPECT_TRUE(state[0].is_tied_to(state[1]));
  load_into(saved(List{one, tensor_of({2}, {1})}), state);
  EXPECT_EQ(state, (vector{one, tensor_of({2}, {1})}));
}

TEST(Typed, LoadIntoGivesMissingFieldsTheirDefaults) {
  const Bytes bytes = saved(Map{{"first", Map{}}, {"layers", List{Map{}}}, {"later", 1}});
  State state = state_of(1);
  const Unmatched unmatched = load_into(bytes, state, {.strict = false});
  EXPECT_EQ(state, (State{0, {{}, 5}, {{{}, 1}}, {}, {}}));
  EXPECT_EQ(state, load<State>(bytes, {.strict = false}));
  EXPECT_EQ(unmatched.unused, vector<Path>{"later"});
  EXPECT_EQ(unmatched.missing, (vector<Path>{"step",
                                             "moments",
                                             "mean",
                                             {"first", "weights"},
                                             {"first", "rank"},
                                             {"layers", 0, "weights"},
                                             {"layers", 0, "rank"}}));
}

TEST(Typed, LoadIntoChangesNothingIfAnyByteIsWrong) {
  const Bytes bytes = saved(state_of(2));
  std::size_t refused = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    Bytes damaged = bytes;
    damaged[i] ^= std::byte{0x10};
    State state = state_of(1);
    state.step = 1;
    try {
      load_into(damaged, state);
      EXPECT_EQ(state, state_of(2)) << "padding at " << i;
    } catch (const Error&) {
      ++refused;
      state.step += 6;
      EXPECT_EQ(state, state_of(1)) << i;
    }
  }
  EXPECT_GT(refused, 100U);
}

TEST(Typed, LoadIntoChangesNothingIfTheTypeDoesNotFit) {
  Value tree = to_value(state_of(2), Numbers::kTensors);
  tree["moments"]["m"] = tensor_of({1e300}, {1});
  State state = state_of(1);
  EXPECT_FAILS(load_into(saved(tree), state), Code::kMismatch, "<memory>: \"moments.m.0\"", "out of range");
  EXPECT_EQ(state, state_of(1));
  EXPECT_FAILS(load_into(saved(tree), state, {.check_first = false}), Code::kMismatch,
               "a mix of old and new");
}

TEST(Typed, LoadIntoFindsARepeatedKeyFirst) {
  const Value entry = Value::tuple({0.5, tensor_of({1}, {1})});
  std::map<double, vector<int>> state{{2, {3}}};
  EXPECT_FAILS(load_into(saved(List{entry, entry}), state), Code::kMismatch, "\"1\"", "a key is repeated");
  EXPECT_EQ(state, (std::map<double, vector<int>>{{2, {3}}}));
}

TEST(Typed, LoadIntoIsNotStoppedHalfway) {
  State state = state_of(1);
  const Bytes bytes = saved(state_of(2));
  EXPECT_FAILS(load_into(bytes, state, {.cancelled = [] { return true; }}), Code::kCancelled);
  EXPECT_EQ(state, state_of(1));
  const auto progress = [&](std::uint64_t /*done*/, std::uint64_t /*total*/) {
    if (state.first.weights[0] == 2) throw Error(Code::kIo, "the caller's own");
  };
  EXPECT_FAILS(load_into(bytes, state, {.progress = progress}), Code::kIo, "the caller's own");
  EXPECT_EQ(state, state_of(2));
}

TEST(Typed, LoadsFromAStore) {
  const auto store = std::make_shared<MapStore>();
  save(Location(store, "run.keg"), state_of(2));
  State state = state_of(1);
  load_into(Location(store, "run.keg"), state);
  EXPECT_EQ(state, state_of(2));
}

struct Sorted {
  vector<int> numbers;
};
bool keg_valid(const Sorted& sorted) { return std::ranges::is_sorted(sorted.numbers); }

TEST(Typed, KegValidSeesTheNumbers) {
  const Bytes wrong = saved(List{Map{{"numbers", tensor_of({2, 1}, {2})}}});
  vector<Sorted> state;
  EXPECT_FAILS(load<vector<Sorted>>(wrong), Code::kMismatch, "\"0\"", "keg_valid");
  EXPECT_FAILS(load_into(wrong, state), Code::kMismatch, "keg_valid", "a mix of old and new");
  EXPECT_FAILS(saved(std::map<string, Sorted>{{"a", {{2, 1}}}}), Code::kInvalidArgument, "\"a\"",
               "keg_valid");
}

TEST(Typed, NumbersAreReadBeforeTheirEntryMoves) {
  const std::map<std::array<int, 2>, std::array<float, 1>> map{{{1, 2}, {3}}, {{4, 5}, {6}}};
  std::remove_const_t<decltype(map)> state;
  load_into(saved(map), state);
  EXPECT_EQ(state, map);
}

struct Lent {
  std::span<float> weights;
  Value extra;
  int scratch = 0;
  using KegFields = Fields<&Lent::weights, &Lent::extra>;
};

TEST(Typed, LoadIntoFillsASpanAndLeavesUnlistedMembers) {
  std::array<float, 2> from{1, 2}, to{};
  const Bytes bytes = saved(Lent{from, List{tensor_of({1}, {1})}, 1});
  Lent lent{to, {}, 9};
  load_into(bytes, lent);
  EXPECT_EQ(to, from);
  EXPECT_EQ(lent.extra, Value(List{tensor_of({1}, {1})}));
  EXPECT_EQ(lent.scratch, 9);
  EXPECT_FAILS(load_into(saved(Map{}), lent), Code::kMismatch, "a span has no default");
}

TEST(Typed, ASmallFileCannotAskForMuchMemory) {
  const Bytes empty_rows = saved(Tensor::empty(DType::kF32, {std::int64_t{1} << 40, 0}));
  EXPECT_FAILS(load<vector<vector<float>>>(empty_rows), Code::kLimit, "max_entries");
  using Huge = std::array<float, 1 << 20>;
  EXPECT_FAILS(load<vector<Huge>>(saved(vector<std::uint8_t>(1 << 20))), Code::kMismatch, "\"0\"", "list");
  const Bytes tied = saved(List(4, tensor_of<float>({1, 2}, {2})));
  EXPECT_EQ(load<vector<vector<float>>>(tied, {.limits = {.max_inflated_bytes = 24}}).size(), 4U);
  EXPECT_FAILS(load<vector<vector<float>>>(tied, {.limits = {.max_inflated_bytes = 23}}), Code::kLimit,
               "\"3\"", "max_inflated_bytes");
  const auto tensors = load<vector<Tensor>>(tied);
  EXPECT_TRUE(tensors[0].is_tied_to(tensors[3]));
}

}  // namespace keg::test::typed
