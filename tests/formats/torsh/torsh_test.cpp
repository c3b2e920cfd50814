#include "tensorkeg/torsh.hpp"

#include "core/text.hpp"
#include "support/golden.hpp"

namespace keg::test {
namespace {

using wire::Oxicode;

Bytes golden_bytes(const std::string& name) { return read_file(golden("torsh/" + name)); }

Device listed_device(const Value& device) {
  if (device == "Cpu") return {};
  const auto& [name, index] = *device.as_map().begin();
  return {name == "Cuda"    ? Device::kCuda
          : name == "Metal" ? Device::kMetal
                            : Device::kWebGpu,
          static_cast<int>(index.as_int())};
}

TEST(Torsh, GoldenTensorsMatchTheirManifest) {
  int checked = 0;
  for (const Value& file : manifest_files("torsh")) {
    if (file["kind"] != "tensor") continue;
    SCOPED_TRACE(file["file"].as_string());
    const Bytes bytes = golden_bytes(file["file"].as_string());
    const Tensor tensor = load(golden("torsh/" + file["file"].as_string())).as_tensor();
    if (file.find("data_hex") != nullptr) {
      EXPECT_EQ(tensor, listed_tensor(file));
    } else {
      EXPECT_EQ(tensor.shape(), (Shape{10, 10}));
      for (int i = 0; i < 4; ++i) EXPECT_EQ(tensor.values<float>()[i], file["first_values"][i].as_float());
    }
    EXPECT_EQ(tensor.attributes().saved_on, listed_device(file["device"]));
    EXPECT_EQ(torsh::decode_tensor(bytes, tensor.dtype(), tensor.shape()), tensor);
    EXPECT_EQ(encode<Oxicode>(tensor), bytes);
    EXPECT_EQ(encoded_size<Oxicode>(open(bytes).tree().as_tensor()), bytes.size());
    expect_rewritten(bytes, {.format = "torsh"});
    expect_cuts_fail(bytes, "torsh");
    ++checked;
  }
  EXPECT_EQ(checked, 17);
}

TEST(Torsh, ReadsAndWritesGzip) {
  for (const std::string name : {"tensor_f32_2x3.bin", "tensor_f32_10x10.bin"}) {
    const Bytes plain = golden_bytes(name);
    const Bytes theirs = golden_bytes(name + ".gz");
    EXPECT_EQ(torsh::decompress(theirs), plain);
    EXPECT_EQ(load(theirs), load(plain));
    EXPECT_EQ(open(theirs).verify().unchecked_tensors, 0U);
    expect_cuts_fail(theirs, "torsh");

    const Bytes ours = saved_bytes(load(plain), {.format = "torsh", .compression = Compression::kAuto});
    EXPECT_EQ(to_hex(ours).substr(0, 20), to_hex(theirs).substr(0, 20));
    EXPECT_EQ(std::string_view(to_hex(ours)).substr(2 * ours.size() - 16),
              std::string_view(to_hex(theirs)).substr(2 * theirs.size() - 16));
    EXPECT_EQ(torsh::decompress(ours), plain);
    EXPECT_EQ(torsh::compress(plain), ours);
  }
}

TEST(Torsh, GzipOfALargeTensorDoesNotDependOnThreads) {
  const Tensor tensor = random_tensor(DType::kF32, {2'500'000});
  const Bytes gzip = torsh::compress(encode<Oxicode>(tensor));
  for (const int threads : {1, 3}) {
    EXPECT_TRUE(
        saved_bytes(tensor, {.format = "torsh", .compression = Compression::kAuto, .threads = threads}) ==
        gzip);
  }
  EXPECT_EQ(load(gzip), Value(tensor));
}

TEST(Torsh, LimitsWhatGzipGives) {
  const Bytes zeros(3'000'000);
  const Bytes gzip = torsh::compress(zeros);
  EXPECT_TRUE(torsh::decompress(gzip, zeros.size()) == zeros);
  EXPECT_FAILS(torsh::decompress(gzip, zeros.size() - 1), Code::kLimit, "2999999");
  EXPECT_EQ(torsh::decompress(torsh::compress({}), 0), Bytes());
  // These zeros start like a tensor with no data, so little of them is inflated.
  EXPECT_FAILS(load(gzip, {.format = "torsh"}), Code::kLimit, "4097");
  EXPECT_FAILS(load(gzip), Code::kUnknownFormat);

  const Bytes tensor = torsh::compress(encode<Oxicode>(Tensor::borrow(std::span(zeros), {3'000'000})));
  EXPECT_FAILS(load(tensor, {.limits = {.max_inflated_bytes = 1'000'000}}), Code::kLimit,
               "max_inflated_bytes");
}

TEST(Torsh, ChecksGzip) {
  const Bytes gzip = golden_bytes("tensor_f32_2x3.bin.gz");
  EXPECT_FAILS(load(patched(gzip, gzip.size() - 8, "00")), Code::kCorrupt, "<memory>", "CRC-32");
  EXPECT_FAILS(torsh::decompress(patched(gzip, gzip.size() - 4, "00")), Code::kCorrupt, "length");
  EXPECT_FAILS(torsh::decompress(patched(gzip, 10, "07")), Code::kCorrupt, "damaged");
  EXPECT_FAILS(torsh::decompress(golden_bytes("tensor_f32_2x3.bin")), Code::kCorrupt, "gzip header");
  EXPECT_FAILS(torsh::decompress(from_hex(to_hex(gzip) + std::string(40, 'a'))), Code::kCorrupt,
               "gzip header");
  EXPECT_EQ(torsh::decompress(from_hex(to_hex(gzip) + to_hex(gzip))).size(), 68U);
}

TEST(Torsh, LeavesOtherFormatsInGzipAlone) {
  Value tree;
  tree["w"] = load(golden_bytes("tensor_f32_2x3.bin")).as_tensor();
  for (const char* format : {"keg", "safetensors", "torch", "npz", "gguf"}) {
    SCOPED_TRACE(format);
    Bytes plain;
    save(plain, tree, {.format = format});
    EXPECT_FAILS(load(torsh::compress(plain)), Code::kUnknownFormat, "decompress it first");
  }
}

TEST(Torsh, RefusesGzipThatFailsNearTheEndOfABuffer) {
  // A literal and then a copy from before the start, at each distance from the end of the input.
  const Bytes gzip =
      from_hex("1f8b08000000000000ff 5b0b0b0be70b0bed0b0be7616c45470b0b 00000000000000000000000000000000");
  for (std::size_t size = 24; size <= gzip.size(); ++size) {
    const auto start = std::span(gzip).first(size);
    EXPECT_FAILS(torsh::decompress(start), Code::kCorrupt, "damaged") << size;
    EXPECT_FAILS(load(start), Code::kUnknownFormat) << size;
  }
}

TEST(Torsh, IsRecognisedEvenIfItBeginsLikeAnotherFormat) {
  // The first byte is the length of the data.
  for (const std::string_view start :
       {"\x1f\x8b\x08", "TFRS", "PK\x03\x04", "GGUF", "\x80\x02\x8a\x0a", "\x93NUMPY"}) {
    std::string data(start.substr(1));
    data.resize(static_cast<unsigned char>(start[0]));
    const Tensor tensor = Tensor::borrow(as_bytes(data), {std::ssize(data)});
    const Bytes bytes = saved_bytes(tensor, {.format = "torsh"});
    EXPECT_TRUE(as_text(bytes).starts_with(start));
    EXPECT_EQ(load(bytes), Value(tensor));
  }
}

TEST(Torsh, KeepsAnUnknownElementTypeAsOpaque) {
  const Bytes bytes = encode<Oxicode>(Bytes(24), std::vector<std::uint64_t>{2},
                                      std::string("torsh_core::dtype::quantized::QInt32"), 0U, 12U);
  EXPECT_EQ(load(bytes).as_tensor().dtype(), DType::opaque(12));
  EXPECT_EQ(torsh::decode_tensor(bytes, DType::opaque(12), {2}).byte_size(), 24U);
  expect_rewritten(bytes, {.format = "torsh"});
}

TEST(Torsh, ChecksTheDescriptionAgainstTheDataAndTheCaller) {
  const Bytes good = golden_bytes("tensor_f32_2x3.bin");
  EXPECT_FAILS(torsh::decode_tensor(good, DType::kF32, {3, 2}), Code::kMismatch,
               "expected shape [3, 2], found [2, 3]");
  EXPECT_FAILS(torsh::decode_tensor(good, DType::kF64, {2, 3}), Code::kMismatch,
               "f64 elements of 8 bytes, found \"f32\" of 4");
  EXPECT_FAILS(torsh::decode_tensor(good, DType::kI32, {2, 3}), Code::kMismatch, "i32");
  const ReadOptions options{.format = "torsh"};
  EXPECT_FAILS(load(patched(good, 26, "03"), options), Code::kCorrupt,
               "expected 36 bytes for f32 [3, 3], found 24");
  EXPECT_FAILS(load(patched(good, 32, "04"), options), Code::kCorrupt, "variant index below 4");
  EXPECT_FAILS(load(patched(good, 33, "08"), options), Code::kCorrupt, "element size of 4 for f32, found 8");
  EXPECT_FAILS(load(patched(good, 29, "787878 00 00"), options), Code::kCorrupt,
               "\"xxx\" cannot take 0 bytes");
  EXPECT_FAILS(saved_bytes(Tensor::empty(DType::kU16, {0}), {.format = "torsh"}), Code::kUnsupported, "u16");
  EXPECT_FAILS(saved_bytes(Tensor(), {.format = "torsh", .compression = Compression::kZstd}),
               Code::kUnsupported, "gzip");
}

TEST(Torsh, FramesMessages) {
  using StoreMessage = std::variant<std::pair<std::string, Bytes>>;
  const StoreMessage set = std::pair(std::string("k"), from_hex("010203"));
  const Bytes framed = golden_bytes("frame_store_set.bin");
  EXPECT_EQ(torsh::frame(encode<Oxicode>(set)), framed);
  for (std::size_t size = 0; size < framed.size(); ++size) {
    auto part = std::span(framed).first(size);
    EXPECT_FALSE(torsh::take_frame(part));
    EXPECT_EQ(part.size(), size);
  }
  const Bytes two = from_hex(to_hex(framed) + "00000000");
  std::span<const std::byte> received = two;
  EXPECT_EQ((decode<StoreMessage, Oxicode>(torsh::take_frame(received).value())), set);
  EXPECT_TRUE(torsh::take_frame(received).value().empty());
  EXPECT_TRUE(received.empty());

  const Bytes too_long = from_hex("06400001");
  received = too_long;
  EXPECT_FAILS(torsh::take_frame(received), Code::kLimit, "104857601");
  EXPECT_FAILS(torsh::frame(framed, 10), Code::kLimit, "11 bytes");
}

}  // namespace
}  // namespace keg::test
