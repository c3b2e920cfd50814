#include <complex>
#include <deque>
#include <fstream>
#include <list>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "serial/checks.hpp"

namespace keg::test {
namespace {

using std::string, std::tuple, std::vector, std::uint8_t, std::uint16_t;
using wire::Native, wire::Oxicode, wire::Plugin, wire::Tvm;

struct Point {
  float x;
  float y;
  bool operator==(const Point&) const = default;
};
struct Point3 {
  float x;
  float y;
  float z = 9;
  bool operator==(const Point3&) const = default;
};
struct Labelled {
  float x;
  float y;
  string label = "none";
  bool operator==(const Labelled&) const = default;
};
struct Node {
  vector<Node> children;
};

TEST(Native, HasTheDocumentedBytes) {
  expect_hex<Native>(tuple(true, uint16_t{513}, __int128_t{-2}, string("hi"), std::complex(1.0F, 2.0F)),
                     "01 0102 feffffffffffffffffffffffffffffff 026869 0000803f00000040");
  expect_hex<Native>(tuple(vector<int>{}, vector{7}, vector{true, false}, std::array<uint16_t, 2>{1, 2}),
                     "00  01 01 00 07000000 0000  02 0100  01000200");
  expect_hex<Native>(tuple(Point{1, 2}, vector<Point>{{1, 2}}),
                     "02 0000803f 00000040  01 02 04 00000000 0000803f 00000040 000000");
  expect_hex<Native>(tuple(std::optional<uint8_t>(5), std::variant<std::monostate, string>(),
                           std::map<string, uint8_t>{{"b", 2}, {"a", 1}}, std::set<uint16_t>{3}),
                     "0105  0000  02 016101 016202  01 0300");
  expect_hex<Native>(tuple(std::deque<uint16_t>{1, 2}, std::list<string>{"a", ""}),
                     "02 00 0100 0200 00  02 0161 00");
}

TEST(Native, SizesAddUpAndBytesDecodeAtAnyOffset) {
  const auto value = std::pair(vector{1.0, 2.0}, vector<Labelled>{{1, 2, "a"}});
  for (std::size_t shift = 0; shift < 9; ++shift) {
    const Bytes shifted = encode(raw(Bytes(shift)), value);
    EXPECT_EQ(shifted.size(), shift + encoded_size(value));
    EXPECT_EQ(decode<std::remove_const_t<decltype(value)>>(std::span(shifted).subspan(shift)), value);
  }
  EXPECT_FAILS(decode<vector<int>>(from_hex("01 04 07000000 000000")), Code::kCorrupt, "gap below 4");
}

TEST(Native, CopiesRunsOfEveryLength) {
  for (std::size_t size = 0; size < 300; ++size) {
    vector<uint8_t> items(size);
    std::iota(items.begin(), items.end(), 1);
    const Bytes bytes = encode(items);
    EXPECT_EQ(to_hex(std::span(bytes).last(size)), to_hex(std::as_bytes(std::span(items))));
    EXPECT_EQ(bytes.size(), size + (size <= 250 ? 1 : 3));
    EXPECT_EQ(decode<vector<uint8_t>>(bytes), items);
  }
}

TEST(Native, WritesUnorderedMapsInKeyOrder) {
  for (const int size : {3, 1000}) {
    std::unordered_map<int, int> hashed;
    for (int i = 0; i < size; ++i) hashed[i * 7919 % 1009] = i;
    EXPECT_EQ(encode(hashed), encode(std::map(hashed.begin(), hashed.end())));
  }
  using Repeating = std::unordered_multimap<uint8_t, uint8_t>;
  EXPECT_EQ(encode(Repeating{{1, 2}, {1, 3}}), encode(Repeating{{1, 3}, {1, 2}}));
  EXPECT_FAILS(decode<std::set<uint8_t>>(from_hex("02 07 07")), Code::kCorrupt, "entry 1 repeats a key");
  EXPECT_EQ(decode<std::multiset<uint8_t>>(from_hex("02 07 07")).size(), 2U);
}

TEST(Native, ReadsBytesFromBeforeAFieldWasAdded) {
  const Bytes old = encode(Point{1, 2}, vector<Point>{{3, 4}, {5, 6}}, 77);
  tuple<Labelled, vector<Labelled>, int> labelled{{0, 0, "stale"}, {{0, 0, "stale"}}, 0};
  decode_into(old, labelled);
  EXPECT_EQ(labelled, tuple(Labelled{1, 2}, vector<Labelled>{{3, 4}, {5, 6}}, 77));
  EXPECT_EQ((decode<tuple<Point3, vector<Point3>, int>>(old)),
            tuple(Point3{1, 2}, vector<Point3>{{3, 4}, {5, 6}}, 77));
  EXPECT_FAILS((decode<tuple<Point3, std::span<const Point3>, int>>(old)), Code::kMismatch, "only 2 fields");
  EXPECT_FAILS(decode<Point>(encode(Point3{})), Code::kMismatch, "at most 2 fields, found one of 3");
}

TEST(Views, PointIntoTheInput) {
  for (const string name : {"", "a", "abc", "abcdef"}) {
    const Bytes bytes = encode(name, vector{1.5, 2.5}, vector<Point>{{1, 2}});
    const auto [text, numbers, points] =
        decode<tuple<std::string_view, std::span<const double>, std::span<const Point>>>(bytes);
    EXPECT_EQ(text, name);
    EXPECT_EQ(static_cast<const void*>(numbers.data()), &bytes[name.size() < 6 ? 8 : 16]);
    EXPECT_EQ(numbers[1], 2.5);
    EXPECT_EQ(points[0], (Point{1, 2}));
    EXPECT_EQ(encode(text, numbers, points), bytes);
  }
  EXPECT_FAILS((decode<tuple<bool, std::span<const float>>, Tvm>(encode<Tvm>(true, vector{1.0F}))),
               Code::kInvalidArgument, "not aligned to 4");
}

TEST(Views, AWritableSpanIsFilled) {
  int two[2] = {};
  decode_into(encode(vector{4, 5}), std::span(two));
  EXPECT_EQ(two[1], 5);
  EXPECT_FAILS(decode_into(encode(vector{4, 5, 6}), std::span(two)), Code::kMismatch,
               "expected 2 items, found 3");
}

TEST(Decoding, ReplacesWhatWasThereAndKeepsItsMemory) {
  vector<vector<int>> rows{{1, 2, 3}, {4}, {5}};
  const int* memory = rows[0].data();
  for (const auto& wanted : {vector<vector<int>>{{7}, {}}, {{1, 2}, {3}, {4}, {5}}}) {
    decode_into(encode(wanted), rows);
    EXPECT_EQ(rows, wanted);
    EXPECT_EQ(rows[0].data(), memory);
  }
}

template <class T>
void expect_huge_counts_refused() {
  // The last two overflow when multiplied by the size of an item.
  for (const std::uint64_t count :
       {std::uint64_t{1} << 40, (std::uint64_t{1} << 62) + 1, ~std::uint64_t{0}}) {
    const Bytes bytes = encode<Tvm>(count, std::uint64_t{0});
    std::istringstream stream{string(as_text(bytes))};
    EXPECT_FAILS((decode<T, Tvm>(bytes)), Code::kTruncated, "items, found only 8 bytes");
    EXPECT_FAILS((decode<T, Tvm>(stream)), Code::kTruncated);
  }
}

TEST(Decoding, ChecksCountsBeforeAllocating) {
  expect_huge_counts_refused<string>();
  expect_huge_counts_refused<vector<int>>();
  expect_huge_counts_refused<vector<string>>();
  expect_huge_counts_refused<std::map<int, int>>();
}

TEST(Decoding, LimitsDepth) {
  Bytes bytes(1'000'000, std::byte{1});
  EXPECT_FAILS((decode<Node, Oxicode>(bytes)), Code::kLimit, "max_depth");
  bytes.resize(299);
  bytes.push_back(std::byte{0});
  const Node deep = decode<Node, Oxicode>(bytes, {.max_depth = 300});
  EXPECT_FAILS((decode<Node, Oxicode>(bytes, {.max_depth = 299})), Code::kLimit);
  EXPECT_FAILS(encode<Oxicode>(deep), Code::kLimit);
  Encoder<Oxicode> out(bytes, {.max_depth = 300});
  out.write(deep);
  EXPECT_EQ(out.position(), 300U);
}

TEST(Decoding, RefusesBytesLeftOverAndBadBools) {
  EXPECT_FAILS(decode<uint8_t>(from_hex("010203")), Code::kCorrupt, "at offset 1: 2 bytes follow");
  EXPECT_FAILS((decode<std::array<bool, 2>, Plugin>(from_hex("0102"))), Code::kCorrupt, "found 2");
}

enum class Mode : uint8_t { kFast, kExact };
bool keg_valid(Mode mode) { return mode <= Mode::kExact; }
struct Window {
  int from;
  int to;
};
bool keg_valid(const Window& window) { return window.from <= window.to; }

TEST(OwnTypes, AreValidatedInBothDirections) {
  EXPECT_EQ(decode<vector<Mode>>(from_hex("02 00 01")), (vector{Mode::kFast, Mode::kExact}));
  EXPECT_FAILS(decode<vector<Mode>>(from_hex("02 00 02")), Code::kCorrupt, "keg_valid");
  EXPECT_FAILS(encode(Mode{2}), Code::kInvalidArgument, "keg_valid");
  EXPECT_FAILS((decode<vector<Window>, Plugin>(encode<Plugin>(vector<tuple<int, int>>{{2, 1}}))),
               Code::kCorrupt, "keg_valid");
}

class Layer {
 public:
  Layer() = default;
  Layer(string name, uint16_t width) : name_(std::move(name)), width_(width) {}
  bool operator==(const Layer&) const = default;

 private:
  string name_;
  uint16_t width_ = 0;

 public:
  using KegFields = Fields<&Layer::width_, &Layer::name_>;
};

class Half {
 public:
  explicit Half(uint16_t bits = 0) : bits_(bits) {}
  bool operator==(const Half&) const = default;

 private:
  uint16_t bits_;
};

struct Chain {
  std::unique_ptr<Chain> next;
};

}  // namespace
}  // namespace keg::test

template <>
struct keg::Serializer<keg::test::Half> : Bitwise {};

template <>
struct keg::Serializer<keg::test::Chain> {
  static bool write(auto& out, const test::Chain& chain) {
    return out(chain.next != nullptr) && (chain.next == nullptr || out(*chain.next));
  }
  static bool read(auto& in, test::Chain& chain) {
    std::uint8_t more = 0;
    if (!in(more) || more == 2) return false;
    if (more == 3) throw std::logic_error("thrown");
    chain.next = more != 0 ? std::make_unique<test::Chain>() : nullptr;
    return more == 0 || in(*chain.next);
  }
};

namespace keg::test {
namespace {

TEST(OwnTypes, ListTheirFieldsOrSpecialiseSerializer) {
  expect_hex<Native>(Layer("a", 3), "02 0300 0161");
  expect_hex<Oxicode>(vector{Half(0x3c00)}, "01 003c");
  EXPECT_EQ(encode(decode<Chain>(from_hex("010100"))), from_hex("010100"));
  EXPECT_FAILS(decode<Chain>(from_hex("0102")), Code::kCorrupt, "a Serializer refused");
  EXPECT_FAILS(decode<Chain>(Bytes(1'000'000, std::byte{1})), Code::kLimit);
  EXPECT_THROW(static_cast<void>(decode<Chain>(from_hex("03"))), std::logic_error);
  EXPECT_EQ(try_decode_into(from_hex("03"), Chain{}).code(), Code::kInvalidArgument);
}

TEST(Cursors, KeepTheFirstFailure) {
  std::array<std::byte, 6> buffer{};
  Encoder<Tvm> out(buffer);
  EXPECT_TRUE(out.try_write(7));
  EXPECT_FALSE(out.try_write(8));
  EXPECT_FALSE(out.try_write(true));
  EXPECT_EQ(out.position(), 4U);
  EXPECT_EQ(out.status().message(),
            "at offset 4: the buffer is too small: expected room for 4 more bytes, found 2");
  EXPECT_TRUE(try_encode_into(buffer, 7));
  EXPECT_FALSE(try_encode_into(buffer, 7.0));

  Decoder<Tvm> in(buffer);
  int number = 0;
  EXPECT_TRUE(in.try_read(number));
  EXPECT_EQ(number, 7);
  EXPECT_FALSE(in.try_read(number));
  EXPECT_FAILS(in.read<bool>(), Code::kTruncated, "at offset 4: expected 4 more bytes, found 2");
}

TEST(Cursors, LeaveRoomForTheCallerToFill) {
  std::array<std::byte, 6> buffer{};
  Encoder<Plugin> out(buffer);
  out.write(true);
  EXPECT_EQ(out.try_claim(4), &buffer[1]);
  EXPECT_EQ(out.position(), 5U);
  EXPECT_EQ(out.try_claim(SIZE_MAX), nullptr);
  EXPECT_EQ(out.status().code(), Code::kInvalidArgument);
}

TEST(Streams, CarryLargeValuesAndReportFailures) {
  vector<int> large(100'000);
  std::iota(large.begin(), large.end(), 0);
  std::stringstream stream;
  EXPECT_TRUE(try_encode_to(stream, large, large));
  vector<int> back(30'000);
  EXPECT_TRUE(try_decode_into(stream, back));
  EXPECT_EQ(back, large);
  EXPECT_EQ(decode<vector<int>>(stream), large);
  EXPECT_EQ(try_decode_into(stream, back).code(), Code::kTruncated);
  EXPECT_TRUE(stream.fail());

  std::ifstream missing(TempDir() / "missing");
  EXPECT_FAILS(decode<int>(missing), Code::kIo, "not open");
  std::stringbuf read_only(std::ios::in);
  std::ostream refusing(&read_only);
  EXPECT_FAILS(encode_to(refusing, 1), Code::kIo, "did not take");
}

}  // namespace
}  // namespace keg::test
