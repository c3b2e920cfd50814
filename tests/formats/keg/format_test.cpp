// The bytes of a .keg file: as specified, and with every one of them checked.
#include <cstring>

#include "archive/samples.hpp"
#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "engine/write.hpp"
#include "formats/keg/framing.hpp"
#include "formats/keg/keg.hpp"
#include "support/framed.hpp"

namespace keg::test {
namespace {

namespace native = formats::native;

// A file with these bytes as its data and index, and sound checksums around them.
Bytes file_with_index(std::string_view index_hex, std::string_view data_hex = "") {
  return keg_file(from_hex(index_hex), from_hex(data_hex));
}

Bytes as_message(const Value& tree) {
  engine::Layout layout = native::lay_out(tree, {}, true);
  Bytes bytes;
  const auto target = io::buffer_target(bytes);
  engine::write(layout, *target, {});
  target->commit();
  return bytes;
}

TEST(KegFormat, WritesTheExampleOfTheSpecification) {
  EXPECT_EQ(to_hex(saved(Map{{"w", tensor_of<float>({1, 2}, {2})}, {"step", 7}})),
            to_hex(from_hex("894b45470d0a1a0a 0100 0000 481bf25a"
                            "6800000000000000 01000000 fe18b32e"
                            "0000803f 00000040"
                            "00 00"
                            "0c 1c000000 02"
                            "0277 08 00 0c 01 02 00 20 b1c9c028"
                            "0873746570 03 0e"
                            "45559f81"
                            "2800000000000000 1c00000000000000"
                            "0000000000000000 a2fd1c9a dc149117")));
}

TEST(KegFormat, AnyFlippedBitOrCutIsAnError) {
  std::vector<float> values(300);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = 1 + static_cast<float>(i % 64) / 64;
  const Tensor smooth = Tensor::borrow(std::span(values), {300});
  const Value base = Map{{"odd", random_tensor(DType::kU8, {3})},
                         {"w", smooth.clone()},
                         {"zeros", tensor_of<int>({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, {12})}};
  values[7] = 9;
  Value tree = base;
  tree["w"] = tree["tied"] = smooth;
  tree["rest"] = List(17, "x");

  Bytes streamed;
  Writer writer(streamed);
  for (const auto& [key, value] : tree.as_map()) writer.add(key, value);
  writer.finish();
  const std::pair<const char*, Bytes> files[] = {
      {"plain", saved(tree, {.metadata = Map{{"k", "v"}}})},
      {"compressed", saved(tree, {.compression = Compression::kAuto})},
      {"delta", saved(tree, {.base = base})},
      {"streamed", streamed},
      {"message", as_message(tree)}};
  const ReadOptions options{.base = base};
  for (auto [kind, bytes] : files) {
    SCOPED_TRACE(kind);
    ASSERT_EQ(load(bytes, options), tree);
    open(bytes, options).verify();
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      ASSERT_THROW(static_cast<void>(load(std::span<const std::byte>(bytes).first(at), options)), Error)
          << at;
      for (int bit = 0; bit < 8; ++bit) {
        bytes[at] ^= std::byte{1} << bit;
        ASSERT_THROW(open(bytes, options).verify(), Error) << at;
        // Loading does not look at padding, so it may succeed, but only with the right values.
        std::optional<Value> loaded;
        try {
          loaded = load(bytes, options);
        } catch (const Error& error) {
          ASSERT_TRUE(std::string_view(error.what()).starts_with("<memory>: ")) << error.what();
        }
        ASSERT_TRUE(!loaded || *loaded == tree) << at;
        bytes[at] ^= std::byte{1} << bit;
      }
    }
  }
}

TEST(KegFormat, ADamagedPageOfALargeIndexSpoilsOnlyItself) {
  Value tree;
  for (int i = 0; i < 300; ++i) tree[i] = std::string(1000, 'x');
  Bytes bytes = saved(tree);
  bytes[bytes.size() - 2000] ^= std::byte{1};
  const Archive file = open(bytes);
  EXPECT_EQ(file.at(3), tree[3]);
  EXPECT_FAILS(file.at(298), Code::kCorrupt, "index is damaged");
  EXPECT_FAILS(file.tree(), Code::kCorrupt, "index is damaged");
  EXPECT_EQ(file.at(4), tree[4]);
}

TEST(KegFormat, RefusesByNameWhatALaterReleaseMayWrite) {
  EXPECT_FAILS(open(file_with_index("01 06 62726f746c69 00 00")), Code::kUnsupported, "\"brotli\"",
               "upgrade");
  EXPECT_FAILS(load(file_with_index("00 00 08 00 c8 00")), Code::kUnsupported, "dtype number 200");
  Bytes bytes = saved(1);
  bytes[8] = std::byte{2};
  store_number(&bytes[12], codec::crc32c({bytes.data(), 12}));
  EXPECT_FAILS(open(bytes), Code::kUnsupported, "version 2", "upgrade");
}

TEST(KegFormat, RefusesAMalformedIndexWhoseChecksumsHold) {
  EXPECT_EQ(load(file_with_index("00 00 03 0e")), Value(7));
  const struct {
    const char* index;
    const char* words;
  } cases[] = {
      {"", "runs past"},
      {"00 00 63", "no known kind"},
      {"00 00 00 00", "bytes follow"},
      {"00 02 00", "metadata"},
      {"00 00 03 8000", "too long"},
      {"00 00 03 ffffffffffffffffff02", "too long"},
      {"00 00 06 ffffffff0f", "runs past"},
      {"00 00 0a ff000000 00", "outside its parent"},
      {"00 00 0a 0c000000 ffffffff0f", "more children"},
      {"00 00 0a 09000000 00 00", "left over"},
      {"00 00 0c 0e000000 02 0261 00 0261 00", "appears twice"},
      {"00 00 0c 0a000000 01 03 00", "key is of no known kind"},
      {"00 00 09 00 01", "leads to nothing"},
      {"00 00 08 02 02 00", "leads to nothing"},
      {"00 00 08 00 0c 41", "64 dimensions"},
      {"00 00 08 00 0c 02 ffffffffff7f ffffffffff7f", "can have shape"},
      {"00 00 08 00 02 01 ffffffffff7f 00 20 00000000", "runs past"},
      {"00 00 08 00 02 01 04 00 7f 00000000", "outside the file"},
      {"00 00 08 00 02 01 04 03", "no known way"},
      {"00 00 08 00 02 01 04 01 2000000000000000 01000001 00000000", "not among the features"},
      {"00 00 08 00 02 01 04 01 2000000000000000 01000000 00000000", "wrong size"},
      {"01 0473616d65 00 08 00 02 01 04 01 2000000000000000 00000010 00000000", "none is named"},
      {"00 00 0a 1e000000 02 08 00 02 01 50 00 00 00000000 08 00 02 01 50 00 00 00000000",
       "claim more bytes"},
  };
  for (const auto& c : cases)
    EXPECT_FAILS(load(file_with_index(c.index)), Code::kCorrupt, c.words) << c.index;
}

}  // namespace
}  // namespace keg::test
