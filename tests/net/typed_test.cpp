#include <complex>
#include <map>

#include "core/bytes.hpp"
#include "formats/keg/framing.hpp"
#include "formats/keg/sums.hpp"
#include "net/channels.hpp"
#include "support/memory.hpp"
#include "support/sizes.hpp"
#include "tensorkeg/floats.hpp"

namespace keg::wire_test {

using namespace test;

enum class Phase { kWarm, kTrain };

struct Gradient {
  std::int32_t step = 7;
  std::vector<float> values;
  bool operator==(const Gradient&) const = default;
};

// One of each kind that the short way knows, and more than a map holds without a table.
struct Wide {
  bool flag = true;
  std::int8_t tiny = -128;
  std::uint64_t large = INT64_MAX;
  float rate = 0.1F;
  double loss = -2.5;
  Phase phase = Phase::kTrain;
  Phase unnamed = Phase{9};
  std::string name = "run";
  Bytes blob{std::byte{1}, std::byte{2}};
  std::array<std::int16_t, 3> sizes{1, 2, 3};
  std::vector<std::array<double, 2>> points{{1, 2}, {3, 4}, {5, 6}};
  std::vector<BF16> halves{BF16(1), BF16(-3)};
  std::vector<std::complex<float>> waves{{1, 2}};
  std::vector<float> none;
  std::optional<int> absent;
  std::optional<Gradient> present = Gradient{1, {2, 3}};
  std::vector<std::string> names = std::vector<std::string>(17, "x");
  Tensor tensor = tensor_of<int>({1, 2}, {2, 1});
  Value tree = List{1, "two"};
};

struct Versioned {
  int count = 0;
};

struct Mislabelled {
  float value;
};

}  // namespace keg::wire_test

template <>
struct keg::Serializer<keg::wire_test::Mislabelled> : keg::Bitwise {
  static constexpr DType kDType = DType::kF16;
};

template <>
struct keg::History<keg::wire_test::Versioned> {
  static constexpr std::uint32_t kVersion = 2;
};

namespace keg::wire_test {

struct Counted {
  int count = 0;
  friend bool keg_valid(const Counted& counted) { return counted.count >= 0; }
};

struct Rare {
  std::map<std::string, std::vector<float>> layers;
  std::variant<int, std::string> choice;
  std::uint64_t huge = 0;
  bool operator==(const Rare&) const = default;
};

// Out of order for the engine, which reads a Tensor member before any vector.
struct Mixed {
  std::vector<float> first;
  Tensor middle;
  std::vector<double> last;
};

Gradient gradient_of(std::size_t count) {
  Gradient gradient{3, std::vector<float>(count)};
  for (std::size_t i = 0; i < count; ++i) gradient.values[i] = static_cast<float>(i % 1000);
  return gradient;
}

template <class Work>
auto the_general_way(Work work) {
  Sizes none = sizes();
  none.whole_message = 0;
  const WithSizes chosen(none);
  return work();
}

class ShortWay : public testing::Test {
  WithSizes real_{Sizes{.page = sizes().page}};
};

template <class T>
bool is_written_directly(const T& typed) {
  direct::Out out;
  return direct::write(out, typed) && out.close();
}

template <class T>
bool is_read_directly(const Bytes& message, T& typed) {
  direct::In in(serial::default_read_options(), nullptr, false);
  return in.open(message) && direct::read(in, typed) && in.finish();
}

// Equal, with their attributes, ties and records.
Bytes canonical(const Value& tree) {
  return the_general_way([&] { return joined(Message(tree)); });
}

template <class T>
void expect_both_ways_agree(const T& typed, bool is_direct, T found = {}) {
  const Bytes expected = canonical(serial::borrowed_value(typed));
  Bytes message(5000, std::byte{0xff});
  encode_message_into(message, typed);
  EXPECT_TRUE(message == expected);
  EXPECT_TRUE(joined(Message(serial::borrowed_value(typed))) == expected);
  EXPECT_EQ(is_written_directly(typed), is_direct);
  if (T scratch{}; is_direct) {
    EXPECT_TRUE(is_read_directly(expected, scratch));
  }
  decode_message_into(expected, found);
  EXPECT_TRUE(canonical(serial::borrowed_value(found)) == expected);
}

TEST_F(ShortWay, ItsChecksumIsTheUsualOneAtEveryLength) {
  const Tensor bytes = random_tensor(DType::kU8, {1100});
  for (std::size_t size = 1; size < 1099; ++size) {
    const auto some = bytes.bytes().subspan(1, size);
    EXPECT_EQ(formats::native::short_crc(some), codec::crc32c(some)) << size;
    Bytes copy(size + 2);
    EXPECT_EQ(formats::native::copy_and_sum(&copy[1], some), codec::crc32c(some)) << size;
    EXPECT_TRUE(std::ranges::equal(std::span(copy).subspan(1, size), some)) << size;
    EXPECT_EQ(copy.front() | copy.back(), std::byte{0});
  }
}

TEST_F(ShortWay, GivesStructsTheSameBytesAndLeavesNoTraceOfTheOldValue) {
  Wide other{false, 1,  2,  3,      4, Phase::kWarm, Phase::kWarm, "other", {}, {},
             {},    {}, {}, {1, 2}, 5, {},           {"a"},        {},      3};
  expect_both_ways_agree(Wide(), true, other);
  expect_both_ways_agree(other, true, Wide());
  other.large = UINT64_MAX;
  expect_both_ways_agree(other, false, Wide());
  expect_both_ways_agree(Versioned{4}, true);
  expect_both_ways_agree(Rare{{{"a", {1, 2}}}, "text", 1}, false);
  expect_both_ways_agree(std::vector{true, false}, true, {});
}

TEST_F(ShortWay, GivesTreesTheSameBytesOnBothSidesOfEachBound) {
  const auto list = [](int count, const std::function<Value(int)>& make) {
    List items;
    for (int i = 0; i < count; ++i) items.push_back(make(i));
    return Value(items);
  };
  const auto map = [](int count) {
    Map entries;
    for (int i = 0; i < count; ++i) entries.insert(i % 3 == 0 ? Key(-i) : Key(std::string(4 * i, 'k')), i);
    return Value(entries);
  };
  const auto nested = [](int depth) {
    Value tree;
    for (int i = 0; i < depth; ++i) tree = Value::tuple({tree});
    return tree;
  };
  const auto bytes = [](std::int64_t size) { return random_tensor(DType::kU8, {size}, size); };
  const auto of = [&](const Attributes& set) { return bytes(3).with_attributes(set); };
  const Attributes torch{.framework = Framework::kTorch, .requires_grad = true};
  const std::pair<Value, bool> cases[] = {
      {nullptr, true},
      {List{true, false, INT64_MIN, INT64_MAX, -0.0, "", Bytes(200), Map(), List(), Tensor()}, true},
      {List{UINT64_MAX}, false},
      {map(16), true},
      {map(17), true},
      {map(40), true},
      {list(16, [](int i) { return i; }), true},
      {list(17, [](int i) { return i; }), true},
      {list(64, [&](int i) { return bytes(i + 1); }), true},
      {list(65, [&](int i) { return bytes(i + 1); }), false},
      {nested(32), true},
      {nested(33), false},
      {std::string(4077, 'x'), true},
      {std::string(4078, 'x'), false},
      {bytes(65'536 - 128), true},
      {bytes(65'536 - 127), false},
      {random_tensor(DType::kF64, Shape(8, 2)), true},
      {random_tensor(DType::kF64, Shape(9, 2)), false},
      {List{Tensor::empty(DType::kF32, {2, 0}), tensor_of({1.0}, {})}, true},
      {List{of(torch), bytes(5), of(torch)}, true},
      {List{of(torch), of({.framework = Framework::kNumpy})}, false},
      {of({.metadata = {{"a", "b"}}}), false},
      {of({.saved_on = {Device::kCuda}}), false},
      {Record{"collections.OrderedDict", map(2)}, true},
      {Record{"type", 1, 2}, false},
      {bytes(9).slice({{.step = 2}}), false},
      {small_state(), false}};
  for (const auto& [tree, is_direct] : cases) {
    SCOPED_TRACE(&tree - &cases[0].first);
    expect_both_ways_agree(tree, is_direct);
    const Bytes message = canonical(tree);
    for (const bool views : {false, true})
      EXPECT_TRUE(canonical(decode_message(message, {}, {.mmap = views})) == message);
  }
  // Each into what the one before has left.
  Value kept;
  for (const Value& tree :
       List{map(5), map(5), Map{{0, 1}, {"kkkk", 2}, {"z", 3}, {"y", 4}, {-3, 5}}, map(17), map(2),
            List{of(torch), 1}, List{bytes(9)}, Value::tuple({bytes(2)}), Map(), bytes(4)}) {
    const Value copy = kept;
    const Bytes before = canonical(copy);
    decode_message_into(canonical(tree), kept);
    EXPECT_TRUE(canonical(kept) == canonical(tree) && canonical(copy) == before);
    decode_message_into(canonical(tree), kept);
    EXPECT_TRUE(canonical(kept) == canonical(tree));
  }
  const Value packed = random_tensor(DType::kU4, {5});
  EXPECT_EQ(decode_message(joined(Message(packed))), packed);
}

// The checksums are made anew, so that only the parsers stand in the way.
TEST_F(ShortWay, TakesNoIndexThatTheGeneralWayRefusesOrReadsOtherwise) {
  Wide wide;
  wide.tree = Record{"type", Map{{1, wide.tensor.clone().with_attributes({.framework = Framework::kJax})}}};
  const Bytes good = canonical(serial::borrowed_value(wide));
  const auto index_size = load_number<std::uint64_t>(&good[40]);
  int taken = 0;
  for (std::size_t at = 64; at < 64 + index_size; ++at) {
    for (const int change : {0x01, 0x02, 0x08, 0x80}) {
      SCOPED_TRACE(std::to_string(at) + " " + std::to_string(change));
      Bytes message = good;
      message[at] ^= static_cast<std::byte>(change);
      const std::uint32_t crc = codec::crc32c({&message[64], index_size});
      store_number(&message[64 + index_size], crc);
      formats::native::put_front(message.data(), message.size(), index_size,
                                 load_number<std::uint64_t>(&good[48]), crc);
      if (Value tree; is_read_directly(message, tree)) {
        ++taken;
        ASSERT_TRUE(canonical(tree) == canonical(the_general_way([&] { return decode_message(message); })));
      }
      if (Wide found, expected; is_read_directly(message, found)) {
        the_general_way([&] { decode_message_into(message, expected); });
        ASSERT_TRUE(canonical(serial::borrowed_value(found)) == canonical(serial::borrowed_value(expected)));
      }
    }
  }
  EXPECT_GT(taken, 100);
}

TEST_F(ShortWay, NoticesEveryCutAndEveryChangedByte) {
  const Gradient sent = gradient_of(70);
  Bytes message;
  encode_message_into(message, sent);
  Gradient found;
  for (std::size_t at = 0; at < message.size(); ++at) {
    SCOPED_TRACE(at);
    EXPECT_FAILS(decode_message_into(std::span(message).first(at), found), Code::kTruncated, "<message>: ");
    message[at] ^= std::byte{0x10};
    try {
      decode_message_into(message, found);
      EXPECT_EQ(found, sent);
      EXPECT_LT(at, message.size() - 280) << "only padding may change";
      EXPECT_EQ(message[at], std::byte{0x10});
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("<message>: "));
    }
    message[at] ^= std::byte{0x10};
  }
  message.back() ^= std::byte{1};
  EXPECT_FAILS(decode_message_into(message, found), Code::kCorrupt, "\"values\"", "crc32c");
  for (const bool views : {false, true}) {
    EXPECT_FAILS(decode_message(message, {}, {.mmap = views}), Code::kCorrupt, "\"values\"", "crc32c");
  }
  decode_message_into(message, found, {.verify = false});
  EXPECT_NE(found.values.back(), sent.values.back());
}

TEST_F(ShortWay, KeepsTheOptionsAndTheRulesOfStructs) {
  Bytes message;
  const auto decoded = [&]<class T>(const Value& tree, T typed, const ReadOptions& options = {}) {
    encode_message_into(message, tree);
    decode_message_into(message, typed, options);
    return typed;
  };
  const Tensor two = tensor_of<float>({1, 2}, {2});
  EXPECT_EQ(decoded(Map{{"values", List{1, 2}}}, gradient_of(9)), (Gradient{7, {1, 2}}));
  EXPECT_EQ(decoded(Map{{"values", two}, {"step", 1}}, Gradient()), (Gradient{1, {1, 2}}));
  Gradient from_python;
  const Value with_set = Map{{"step", 2}, {"values", two.with_attributes({.framework = Framework::kNumpy})}};
  EXPECT_TRUE(is_read_directly(canonical(with_set), from_python));
  EXPECT_EQ(from_python, (Gradient{2, {1, 2}}));
  EXPECT_FAILS(encode_message_into(message, std::vector<Mislabelled>(2)), Code::kInvalidArgument, "f16");
  const Value newer = Map{{"step", 1}, {"values", two}, {"extra", 0}};
  EXPECT_FAILS(decoded(newer, Gradient()), Code::kMismatch, "<message>: \"extra\"");
  EXPECT_EQ(decoded(newer, Gradient(), {.strict = false}), (Gradient{1, {1, 2}}));
  EXPECT_FAILS(decoded(Map{{"step", 1LL << 31}, {"values", two}}, Gradient()), Code::kMismatch, "\"step\"",
               "range");
  EXPECT_FAILS(decoded(-1, std::uint64_t{}), Code::kMismatch, "range");
  EXPECT_FAILS(decoded(1e39, float{}), Code::kMismatch, "range");
  EXPECT_FAILS(decoded("kGone", Phase()), Code::kMismatch, "kGone");
  EXPECT_FAILS(decoded(two, std::array<float, 3>()), Code::kMismatch, "expected 3");
  EXPECT_FAILS(decoded(Map{{"__version__", 3}, {"count", 1}}, Versioned()), Code::kMismatch, "version");
  EXPECT_FAILS(decoded(Map{{"count", -1}}, Counted()), Code::kMismatch, "keg_valid");
  EXPECT_FAILS(encode_message_into(message, Counted{-1}), Code::kInvalidArgument, "keg_valid");

  EXPECT_FAILS(decoded(newer, Value(), {.limits = {.max_entries = 2}}), Code::kLimit, "max_entries");
  EXPECT_FAILS(decoded(newer, Value(), {.cancelled = [] { return true; }}), Code::kCancelled);
  EXPECT_FAILS(encode_message_into(message, newer, {.limits = {.max_depth = 0}}), Code::kLimit, "max_depth");
  EXPECT_FAILS(Message(newer, {.cancelled = [] { return true; }}), Code::kCancelled);
  encode_message_into(message, Gradient(), {.metadata = Map{{"from", 3}}});
  EXPECT_EQ(open(message).metadata()["from"], Value(3));
}

TEST_F(ShortWay, MemoryIsKeptAndAViewCanBeEncodedOverItsOwnMessage) {
  for (const std::size_t count : {100, 100'000}) {
    Bytes message;
    Gradient found = gradient_of(count);
    encode_message_into(message, found);
    const std::pair<void*, void*> before(message.data(), found.values.data());
    encode_message_into(message, gradient_of(count - 1));
    decode_message_into(message, found);
    EXPECT_EQ(found, gradient_of(count - 1));
    EXPECT_EQ(before, (std::pair<void*, void*>(message.data(), found.values.data())));

    Value tree;
    decode_message_into(message, tree, {.mmap = true});
    const Tensor view = tree["values"].as_tensor();
    EXPECT_EQ(view.data() + view.byte_size(), message.data() + message.size());
    EXPECT_FALSE(view.is_writable());
    const Value expected = List{std::string(150, 'x'), view.clone()};
    encode_message_into(message, Value(List{std::string(150, 'x'), view}));
    EXPECT_EQ(decode_message(message), expected);
  }
}

TEST_P(EachChannel, CarriesStructsOfAnySize) {
  // On both sides of the sizes for shared memory, and for receiving a message whole.
  const std::size_t counts[] = {0, 256, 8159, 8160, 16'352, 16'353, 700'001};
  const Rare rare{{{"a", gradient_of(70'000).values}, {"b", {1}}}, "text", UINT64_MAX};
  const Mixed mixed{gradient_of(90'000).values, random_tensor(DType::kI16, {300, 300}), {1, 2, 3}};
  auto sending = meanwhile([&] {
    for (const std::size_t count : counts) {
      sender->send(gradient_of(count));
      sender->send(gradient_of(count), {.compression = Compression::kAuto});
      sender->send(gradient_of(count));
    }
    sender->send(rare);
    sender->send(mixed);
    sender->send(Phase::kTrain);
  });
  for (const std::size_t count : counts) {
    EXPECT_TRUE(receiver->receive<Gradient>() == gradient_of(count)) << count;
    EXPECT_TRUE(receiver->receive<Gradient>() == gradient_of(count)) << count;
    std::optional<Gradient> polled;
    while (receiver->wait() && !(polled = receiver->try_receive<Gradient>())) std::this_thread::yield();
    EXPECT_TRUE(polled == gradient_of(count)) << count;
  }
  EXPECT_TRUE(receiver->receive<Rare>() == rare);
  const auto found = receiver->receive<Mixed>();
  EXPECT_EQ(receiver->receive(), Value("kTrain"));
  sending.get();
  receiver.reset();
  EXPECT_EQ(serial::borrowed_value(found), serial::borrowed_value(mixed));
}

TEST_P(EachChannel, SkipsAMessageThatDoesNotFitTheStruct) {
  for (const std::size_t count : {10, 300'000}) {
    const Gradient sent = gradient_of(count);
    const Tensor values = Tensor::borrow(std::span(sent.values), {static_cast<std::int64_t>(count)});
    const Value newer = Map{{"before", values.clone()}, {"values", values}, {"after", values.clone()}};
    auto sending = meanwhile([&] {
      for (int i = 0; i < 2; ++i) sender->send(newer);
      sender->send(Map{{"first", values}, {"middle", values}, {"last", values}});
      for (int i = 0; i < 3; ++i) sender->send(sent);
    });
    EXPECT_FAILS(receiver->receive<Gradient>(), Code::kMismatch, ": \"before\"", "no such field");
    EXPECT_TRUE(receiver->receive<Gradient>({.read = {.strict = false}}).values == sent.values);
    const auto tied = receiver->receive<Mixed>();
    EXPECT_TRUE(tied.first == sent.values && tied.middle == values &&
                std::ranges::equal(tied.last, sent.values));
    EXPECT_FAILS(receiver->receive<Gradient>({.like = newer}), Code::kMismatch, "\"before\"");
    const Value mine = Map{{"values", Tensor::empty(DType::kF32, values.shape())}};
    EXPECT_TRUE(receiver->receive<Gradient>({.into = mine}) == sent);
    EXPECT_EQ(mine["values"], Value(values));
    EXPECT_TRUE(receiver->receive<Gradient>() == sent);
    sending.get();
  }
}

TEST(TypedChannel, NumbersTakeNoMemoryButTheirVector) {
  constexpr std::size_t kBytes = 48 << 20;
  const Gradient sent{1, std::vector<float>(kBytes / 4, 2)};
  auto ends = Channel::pair(kPatient);
  Gradient found;
  const std::uint64_t growth = host_growth([&] {
    auto sending = meanwhile([&] { ends.first.send(sent); });
    found = ends.second.receive<Gradient>();
    sending.get();
  });
  EXPECT_LT(growth, kBytes * 3 / 2);
  EXPECT_TRUE(as_text(std::as_bytes(std::span(found.values))) ==
              as_text(std::as_bytes(std::span(sent.values))));
}

TEST(TypedChannel, ReportsDamageAndAPeerThatStopsInsideAVector) {
  const Gradient sent = gradient_of(300'000);
  Bytes message;
  encode_message_into(message, sent);
  auto ends = Channel::pair(kPatient);
  auto sending = meanwhile([&] {
    message[message.size() / 2] ^= std::byte{1};
    write_raw(ends.first, message);
    ends.first.send(sent);
    write_raw(ends.first, std::span(message).first(300'000));
    ends.first.shutdown();
  });
  EXPECT_FAILS(ends.second.receive<Gradient>(), Code::kCorrupt, "\"values\"", "crc32c");
  EXPECT_TRUE(ends.second.receive<Gradient>() == sent);
  EXPECT_FAILS(ends.second.receive<Gradient>(), Code::kTruncated, "after 300000 of");
  EXPECT_FAILS(ends.second.receive<Gradient>(), Code::kIo, "earlier call");
  sending.get();
}

}  // namespace keg::wire_test
