#include <dlpack/dlpack.h>

#include <map>
#include <unordered_map>

#include "serial/checks.hpp"

namespace keg::test {
namespace {

using std::int32_t, std::int64_t, std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t;
using std::string, std::tuple, std::vector;
using wire::Oxicode, wire::Plugin, wire::Tvm;

enum class Small : uint8_t {};
enum class Wide : int32_t {};

TEST(Tvm, MatchesGoldenValues) {
  expect_golden<Tvm>(tuple(true, std::int8_t{-2}, uint16_t{513}, -100000, uint64_t{1} << 40, 1.5F, -2.25,
                           Small{3}, Wide{-1}),
                     "tvm/scalars.bin");
  expect_golden<Tvm>(tuple(string("abc"), string(), string("héllo"), from_hex("00ff")), "tvm/strings.bin");
  expect_golden<Tvm>(tuple(vector{1, -2, 3}, vector<string>{"a", "bc"}, std::pair<uint8_t, int64_t>(7, -1),
                           std::unordered_map<string, int32_t>{{"k", 5}}, vector<int64_t>{4, 5},
                           vector<std::pair<string, int64_t>>{{"b", 1}, {"a", 2}}),
                     "tvm/containers.bin");
}

TEST(Tvm, HoldsDlpackTypes) {
  const Bytes bytes = read_file(golden("tvm/dlpack.bin"));
  EXPECT_EQ(encode<Tvm>(DLDataType{kDLFloat, 32, 1}, DLDevice{kDLCUDA, 1}), bytes);
  using Both = std::pair<DLDataType, DLDevice>;
  const auto [type, device] = decode<Both, Tvm>(bytes);
  EXPECT_EQ(tuple(type.code, type.bits, type.lanes, device.device_type, device.device_id),
            tuple(2, 32, 1, kDLCUDA, 1));
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FAILS((decode<Both, Tvm>(std::span(bytes).first(size))), Code::kTruncated);
  }
  // A device type that is newer than the installed header.
  const Bytes trainium = from_hex("12000000 00000000");
  EXPECT_EQ(encode<Tvm>(decode<DLDevice, Tvm>(trainium)), trainium);
}

struct Dims {
  int32_t count;
  int32_t d[8];
  bool operator==(const Dims&) const = default;
};
struct PluginBase {
  vector<Dims> dims;
  Wide type;
  Wide format;
  bool fp16;
  bool operator==(const PluginBase&) const = default;
};
struct Padded {
  uint8_t a;
  double b;
  std::int16_t c;
  bool operator==(const Padded&) const = default;
};
struct Unpadded : Padded {};

}  // namespace
}  // namespace keg::test

template <>
struct keg::Serializer<keg::test::Unpadded> : Fields<&test::Padded::a, &test::Padded::b, &test::Padded::c> {};

namespace keg::test {
namespace {

TEST(Plugin, MatchesGoldenBuffers) {
  expect_golden<Plugin>(tuple(true, -2, uint8_t{200}, uint64_t{768}, 1.5F, -2.25, Wide{1}),
                        "plugin-buffer/scalars.bin");
  expect_golden<Plugin>(tuple(string("gelu"), string(), string("100%s"), 7), "plugin-buffer/cstrings.bin");
  expect_golden<Plugin>(tuple(vector{1, 2, 3}, vector<float>{}, vector{0.5F, -1.0F}),
                        "plugin-buffer/vectors.bin");
  expect_golden<Plugin>(PluginBase{{{3, {3, 224, 224}}}, Wide{0}, Wide{0}, false},
                        "plugin-buffer/plugin_base.bin");
  expect_golden<Plugin>(Padded{1, 2.0, 3}, "plugin-buffer/padded.bin");
}

TEST(Plugin, WritesPaddingAsZerosAndIgnoresItOnReading) {
  const Bytes stale = from_hex("01ffffffffffffff 0000000000000040 0300ffffffffffff");
  vector<Padded> items(1);
  std::memcpy(items.data(), stale.data(), stale.size());
  EXPECT_EQ(to_hex(encode<Plugin>(items)),
            "0100000000000000" + to_hex(read_file(golden("plugin-buffer/padded.bin"))));
  EXPECT_EQ((decode<Padded, Plugin>(stale)), (Padded{1, 2.0, 3}));
  EXPECT_EQ(encode<Plugin>(Unpadded{{1, 2.0, 3}}), from_hex("01 0000000000000040 0300"));
}

TEST(Plugin, CStringsPointIntoTheBuffer) {
  const Bytes bytes = read_file(golden("plugin-buffer/cstrings.bin"));
  const char* const empty = "";
  EXPECT_EQ(encode<Plugin>("gelu", empty, std::string_view("100%s"), 7), bytes);
  Decoder<Plugin> in(bytes.data(), bytes.size());
  EXPECT_EQ(in.read<const char*>(), as_text(bytes).data());
  EXPECT_STREQ(in.read<const char*>(), "");
  EXPECT_EQ(in.read<std::string_view>(), "100%s");
  EXPECT_EQ(in.remaining(), 4U);
  EXPECT_FAILS(encode<Plugin>(static_cast<const char*>(nullptr)), Code::kInvalidArgument, "null");
}

TEST(Plugin, FindsAZeroByteAtEveryPlaceInAString) {
  for (std::size_t size = 0; size < 70; ++size) {
    string text(size, '\x80');
    for (std::size_t i = 0; i < size; ++i) text[i] = static_cast<char>(i % 2 == 0 ? 1 + i : 255 - i);
    const auto value = std::pair(text, std::array<uint64_t, 2>{});
    EXPECT_EQ((decode<std::remove_const_t<decltype(value)>, Plugin>(encode<Plugin>(value))), value);
    for (std::size_t i = 0; i < size; ++i) {
      string holed = text;
      holed[i] = 0;
      EXPECT_FAILS(encode<Plugin>(holed), Code::kInvalidArgument, "zero byte");
    }
  }
}

TEST(Plugin, RawArraysHaveNoCount) {
  const Bytes bytes = encode<Plugin>(2, raw(vector{1.0F, 2.0F}));
  EXPECT_EQ(bytes, from_hex("02000000 0000803f 00000040"));
  vector<float> weights;
  std::span<const float> view;
  float fixed[2] = {};
  const auto floats = std::span(bytes).subspan(4);
  decode_into<Plugin>(floats, raw(weights, 2));
  decode_into<Plugin>(floats, raw(view, 2));
  decode_into<Plugin>(floats, raw(std::span(fixed)));
  EXPECT_EQ(weights, (vector{1.0F, 2.0F}));
  EXPECT_EQ(static_cast<const void*>(view.data()), floats.data());
  EXPECT_EQ(fixed[1], 2.0F);
  EXPECT_FAILS(decode_into<Plugin>(floats, raw(weights, -1)), Code::kTruncated);
  EXPECT_FAILS(encode<Plugin>(raw(weights, 3)), Code::kInvalidArgument, "expected 3 raw items, found 2");
}

template <int kIndex>
struct Unit {
  bool operator==(const Unit&) const = default;
};
struct Message {
  uint32_t id;
  string content;
  bool operator==(const Message&) const = default;
};
using Push = tuple<uint32_t, std::map<string, vector<float>>, uint64_t>;
using Call = tuple<string, string, Bytes>;
using Response = tuple<string, std::variant<Bytes, string>>;
using Rpc = std::variant<Call, Response, Unit<2>, Unit<3>, string, Unit<5>, Unit<6>>;

TEST(Oxicode, MatchesGoldenValues) {
  expect_golden<Oxicode>(Message{42, "test message"}, "torsh/msg_struct.bin");
  expect_golden<Oxicode>(vector<uint64_t>{0, 1, 250, 251, 1000, 70000, 5000000000}, "torsh/msg_unsigned.bin");
  expect_golden<Oxicode>(vector<int64_t>{0, -1, 1, -2, 200, -70000}, "torsh/msg_signed.bin");
  expect_golden<Oxicode>(tuple(uint8_t{255}, -3, string("hé"), 1.5), "torsh/msg_tuple.bin");
  expect_golden<Oxicode>(std::optional<uint32_t>(300), "torsh/msg_option_some.bin");
  expect_golden<Oxicode>(std::optional<uint32_t>(), "torsh/msg_option_none.bin");
  expect_golden<Oxicode>(from_hex("00fafbff"), "torsh/msg_bytes.bin");
  expect_golden<Oxicode>(std::array<uint16_t, 3>{1, 2, 300}, "torsh/msg_array.bin");
  expect_golden<Oxicode>(std::map<string, uint32_t>{{"a", 1}, {"b", 1000}}, "torsh/msg_map.bin");
  expect_golden<Oxicode>(std::variant<uint32_t, string>("no"), "torsh/msg_result_err.bin");
  expect_golden<Oxicode>(U'é', "torsh/msg_char.bin");
}

TEST(Oxicode, MatchesGoldenMessages) {
  const std::variant<Push> push = Push{1, {{"w", {0.5F, -1.0F}}}, 7};
  const std::variant<tuple<bool, uint64_t>> pushed = tuple<bool, uint64_t>{true, 8};
  const string id = "123e4567-e89b-42d3-a456-426614174000";
  expect_golden<Oxicode>(push, "torsh/msg_ps_push.bin");
  expect_golden<Oxicode>(pushed, "torsh/msg_ps_push_response.bin");
  expect_golden<Oxicode>(Rpc(Unit<5>{}), "torsh/msg_rpc_ping.bin");
  expect_golden<Oxicode>(Rpc(Call{id, "ps_push_gradients", encode<Oxicode>(push)}), "torsh/msg_rpc_call.bin");
  expect_golden<Oxicode>(Rpc(Response{id, encode<Oxicode>(pushed)}), "torsh/msg_rpc_response.bin");
}

TEST(Oxicode, UsesTheShortestVarint) {
  expect_hex<Oxicode>(vector<uint64_t>{0xffff, 0x10000, 0xffffffff, 0x100000000},
                      "04 fbffff fc00000100 fcffffffff fd0000000001000000");
  expect_hex<Oxicode>(tuple(std::int8_t{-1}, std::int16_t{-32768}, INT64_MIN, Wide{300}),
                      "ff fbffff fdffffffffffffffff fb2c01");
  expect_hex<Oxicode>(
      tuple(__uint128_t{UINT64_MAX}, __uint128_t{1} << 64, -(__int128_t{1} << 100), __int128_t{-1}),
      "fdffffffffffffffff fe00000000000000000100000000000000 feffffffffffffffffffffffff1f000000 01");
  EXPECT_EQ(encode<Oxicode>(U'a', U'€', U'😀'), from_hex("61 e282ac f09f9880"));
  EXPECT_EQ((decode<uint16_t, Oxicode>(from_hex("fb0100"))), 1);
}

TEST(Oxicode, RefusesWhatRustRefuses) {
  EXPECT_FAILS((decode<uint16_t, Oxicode>(from_hex("fc01000000"))), Code::kCorrupt, "at most 2 bytes");
  EXPECT_FAILS((decode<__uint128_t, Oxicode>(Bytes(40, std::byte{0xff}))), Code::kCorrupt, "prefix 255");
  EXPECT_FAILS((decode<std::optional<uint32_t>, Oxicode>(from_hex("0200"))), Code::kCorrupt, "found 2");
  EXPECT_FAILS((decode<Rpc, Oxicode>(from_hex("07"))), Code::kCorrupt, "below 7, found 7");
  EXPECT_FAILS((decode<Small, Oxicode>(from_hex("fb0001"))), Code::kCorrupt, "256");
  for (const char* hex : {"0180", "01c3", "02c080", "02c328", "03eda080", "04f4908080", "04f8908080",
                          "09ff6161616161616161", "096161616161616161ff"}) {
    EXPECT_FAILS((decode<string, Oxicode>(from_hex(hex))), Code::kCorrupt, "UTF-8") << hex;
  }
  EXPECT_FAILS((decode<char32_t, Oxicode>(from_hex("eda080"))), Code::kCorrupt, "UTF-8");
  EXPECT_FAILS(encode<Oxicode>(string("\xff")), Code::kInvalidArgument, "UTF-8");
  EXPECT_FAILS(encode<Oxicode>(char32_t{0xd800}), Code::kInvalidArgument, "Unicode");
  EXPECT_FAILS(encode<Oxicode>(Wide{-1}), Code::kInvalidArgument, "enum");
}

}  // namespace
}  // namespace keg::test
