#include "tensorkeg/serial/envelope.hpp"

#include "codec/checksum.hpp"
#include "serial/checks.hpp"
#include "tensorkeg/serial/tensor.hpp"

namespace keg::test::envelope {

struct First {
  std::uint8_t mode = 0;
  float scale = 1;
  bool operator==(const First&) const = default;
};
struct Second {
  std::uint8_t mode = 0;
  bool fused = true;
  float scale = 1;
  bool operator==(const Second&) const = default;
};
struct Third {
  std::vector<float> scales;
  bool fused = true;
  bool operator==(const Third&) const = default;
};
bool keg_valid(const Third& third) { return third.scales != std::vector<float>{0}; }

struct Reworded {
  std::uint8_t kind = 0;
  float scale = 1;
};

}  // namespace keg::test::envelope

template <>
struct keg::History<keg::test::envelope::Second> {
  static constexpr std::uint32_t kVersion = 2;
  using Previous = test::envelope::First;
  static test::envelope::Second upgrade(Previous old) { return {.mode = old.mode, .scale = old.scale}; }
};
template <>
struct keg::History<keg::test::envelope::Third> {
  static constexpr std::uint32_t kVersion = 4;
  using Previous = test::envelope::Second;
  static test::envelope::Third upgrade(Previous old) { return {{old.scale}, old.fused}; }
};
template <>
struct keg::History<keg::test::envelope::Reworded> {
  static constexpr Renamed kRenamed[] = {{"mode", "kind"}, {"sort", "kind"}};
};

namespace keg::test::envelope {

using wire::Native, wire::Oxicode, wire::Plugin, wire::Tvm;

template <class T, class W = Plugin>
T opened(const Bytes& bytes) {
  T value{};
  decode_into<W>(bytes, sealed(value));
  return value;
}

Bytes with_checksum(Bytes bytes) {
  const Bytes crc = encode(codec::crc32c(bytes));
  bytes.insert(bytes.end(), crc.begin(), crc.end());
  return bytes;
}

TEST(Crc32c, BothKernelsAgreeWithTheLibrarys) {
  const Tensor random = random_tensor(DType::kU8, {7 * serial::kCrcLane});
  for (std::size_t size = 0; size + 3 <= random.byte_size(); ++size) {
    const auto bytes = random.bytes().subspan(size % 4, size);
    const std::uint32_t expected = codec::crc32c(bytes, 5);
    ASSERT_EQ(serial::crc32c(bytes, 5), expected) << size;
    ASSERT_EQ(~serial::crc_by_table(~5U, bytes.data(), size), expected) << size;
  }
}

TEST(Envelope, HasTheseBytes) {
  // The fingerprint is the FNV-1a of "Plugin {mode:u8,scale:f32}#8".
  const Bytes bytes =
      with_checksum(from_hex("d34b4745 01000000 8491e2829ab5dc9c 0800000000000000 03000000 00000040"));
  EXPECT_EQ(to_hex(encode<Plugin>(sealed(First{3, 2}))), to_hex(bytes));
  EXPECT_TRUE(is_sealed(bytes.data(), bytes.size()));
  EXPECT_FALSE(is_sealed(bytes.data(), 3));
  EXPECT_FALSE(is_sealed(bytes.data() + 1, 4));
}

template <class W>
void expect_carried() {
  const Third third{{1, 2, 3}, false};
  const Bytes bytes = encode<W>(std::uint8_t{9}, sealed(third), std::uint8_t{8});
  EXPECT_EQ(encoded_size<W>(sealed(third)), encoded_size<W>(third) + 28);
  Third back;
  Decoder<W> in(bytes);
  EXPECT_EQ(in.template read<std::uint8_t>(), 9);
  in.read(sealed(back));
  EXPECT_EQ(in.template read<std::uint8_t>(), 8);
  EXPECT_EQ(back, third);

  std::stringstream stream;
  encode_to<W>(stream, std::uint8_t{9}, sealed(third), std::uint8_t{8});
  EXPECT_EQ(to_hex(as_bytes(stream.str())), to_hex(bytes));
  back = {};
  stream.get();
  decode_into<W>(stream, sealed(back));
  EXPECT_EQ(back, third);
  EXPECT_EQ(stream.get(), 8);
}

TEST(Envelope, LiesAmongOtherValuesInAnyEncoding) {
  expect_carried<Native>();
  expect_carried<Tvm>();
  expect_carried<Plugin>();
  expect_carried<Oxicode>();
}

TEST(Envelope, HoldsATensor) {
  const Tensor tensor = tensor_of({1, 2}, {2});
  EXPECT_EQ((opened<Tensor, Tvm>(encode<Tvm>(sealed(tensor)))), tensor);
}

TEST(Envelope, AViewPointsIntoIt) {
  const Bytes bytes = encode(sealed(std::vector<double>{1, 2}));
  EXPECT_EQ((opened<std::span<const double>, Native>(bytes)[1]), 2);
}

TEST(Envelope, NoChangedBitOrCutReachesTheValue) {
  const Bytes bytes = encode<Plugin>(sealed(Third{{1, 2}, false}));
  const auto expect_refused = [](const Bytes& bad) {
    Third third{{7}, true};
    std::istringstream stream{std::string(as_text(bad))};
    EXPECT_FALSE(try_decode_into<Plugin>(bad, sealed(third)));
    EXPECT_FALSE(try_decode_into<Plugin>(stream, sealed(third)));
    EXPECT_EQ(third, (Third{{7}, true}));
  };
  for (std::size_t i = 0; i < 8 * bytes.size(); ++i) {
    Bytes changed = bytes;
    changed[i / 8] ^= std::byte{1} << i % 8;
    expect_refused(changed);
  }
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    Bytes cut(bytes.data(), bytes.data() + size);
    expect_refused(cut);
    EXPECT_FAILS(encode_into<Plugin>(cut, sealed(Third{{1, 2}, false})), Code::kInvalidArgument, "too small");
  }
  EXPECT_FAILS(opened<First>(encode<Plugin>(First())), Code::kUnknownFormat, "no envelope");
}

TEST(Envelope, TheValueMustFillIt) {
  const Bytes head = encode(serial::EnvelopeHeader::kMagic, 1, serial::kFingerprint<std::uint16_t, Plugin>);
  const auto holding = [&](std::string_view hex) {
    return with_checksum(from_hex(to_hex(head).append(hex)));
  };
  EXPECT_EQ(opened<std::uint16_t>(holding("0200000000000000 0100")), 1);
  EXPECT_FAILS(opened<std::uint16_t>(holding("0100000000000000 01")), Code::kTruncated);
  EXPECT_FAILS(opened<std::uint16_t>(holding("0300000000000000 010000")), Code::kCorrupt, "1 bytes follow");
}

TEST(Envelope, AChangedTypeIsRefused) {
  struct InThePadding {
    std::uint8_t mode = 0;
    bool fused = true;
    float scale = 1;
  };
  EXPECT_FAILS(opened<InThePadding>(encode<Plugin>(sealed(First()))), Code::kMismatch, "another type");
  struct Size {
    int rows, columns;
  };
  struct Reordered {
    int columns, rows;
  };
  EXPECT_FAILS((opened<Reordered, Native>(encode(sealed(Size{1, 2})))), Code::kMismatch, "another type");
  enum class Old { kRelu, kGelu };
  enum class Inserted { kTanh, kRelu, kGelu };
  EXPECT_FAILS(opened<Inserted>(encode<Plugin>(sealed(Old::kGelu))), Code::kMismatch, "another type");
  EXPECT_FAILS((opened<First, Tvm>(encode<Plugin>(sealed(First())))), Code::kMismatch, "another encoding");
  EXPECT_EQ(opened<Reworded>(encode<Plugin>(sealed(First{3, 2}))).kind, 3);
}

TEST(Envelope, OlderVersionsAreUpgradedInTurn) {
  const Bytes first = encode<Plugin>(sealed(First{3, 2}));
  const Bytes second = encode<Plugin>(sealed(Second{3, false, 5}));
  EXPECT_EQ(opened<Second>(first), (Second{3, true, 2}));
  EXPECT_EQ(opened<Third>(first), (Third{{2}, true}));
  EXPECT_EQ(opened<Third>(second), (Third{{5}, false}));
  EXPECT_FAILS(opened<First>(second), Code::kMismatch, "expected version 1, found version 2");
  EXPECT_FAILS(opened<Third>(encode<Plugin>(sealed(First{3, 0}))), Code::kCorrupt, "keg_valid");
}

}  // namespace keg::test::envelope
