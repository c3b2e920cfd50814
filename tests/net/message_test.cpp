#include <deque>

#include "net/samples.hpp"
#include "support/files.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/serial/value.hpp"

namespace keg {
namespace {

using namespace test;
using Span = std::span<const std::byte>;

const std::byte* data_of(const Value& value) { return value.as_tensor().data(); }

Tensor ramp(std::int64_t size) {
  const Tensor tensor = Tensor::empty(DType::kF32, {size});
  for (int i = 0; float& value : tensor.values<float>()) value = static_cast<float>(++i % 100);
  return tensor;
}

TEST(Message, HasTheseBytes) {
  const Bytes expected = from_hex(
      "894b45470d0a1a0a010001003f835049"                                  // header
      "6000000000000000010000008fcfd1a0"                                  // link
      "400000000000000015000000000000005c000000000000008797546af3678306"  // locator
      "00000c1500000001027708000501020000da0e1e88"                        // index
      "5ca7fbbe000000"                                                    // page table and padding
      "0100feff"                                                          // data
  );
  EXPECT_EQ(to_hex(joined(Message(Map{{"w", tensor_of<std::int16_t>({1, -2}, {2})}}))), to_hex(expected));
}

TEST(Message, PointsAtItsTensorsAndIsAFile) {
  const Value state = large_state();
  const Message message(state, {.metadata = Map{{"from", "worker"}}});
  EXPECT_LT(message.buffers()[0].size(), 8192U);
  EXPECT_EQ(std::ranges::count(message.buffers(), data_of(state["w"]), &Span::data), 1);
  EXPECT_EQ(std::ranges::count(message.buffers(), 0, &Span::size), 0);

  const Bytes bytes = joined(message);
  EXPECT_EQ(load(bytes), state);
  EXPECT_EQ(open(bytes).metadata()["from"], Value("worker"));
  EXPECT_EQ(open(bytes).verify().unchecked_tensors, 0U);
  EXPECT_FAILS(message.copy_to({}), Code::kInvalidArgument, "room for 0");
  EXPECT_FAILS(Message(state, {.format = "npy"}), Code::kInvalidArgument, "npy");
}

TEST(Message, KeepsItsTensorsAlive) {
  const Message copy = [] { return Message(large_state()); }();
  EXPECT_EQ(decode_message(copy.buffers()), large_state());
}

TEST(Message, DecodesToViewsWhereAlignedAndToCopiesWhereNot) {
  const Value state = large_state();
  const Message message(state);
  for (const std::size_t shift : {0, 1}) {
    auto room =
        std::make_shared<Tensor>(Tensor::empty(DType::kU8, {static_cast<std::int64_t>(message.size()) + 1}));
    const std::span<std::byte> bytes(room->data() + shift, message.size());
    message.copy_to(bytes);
    const std::byte* copied = data_of(decode_message(bytes)["w"]);
    EXPECT_FALSE(copied >= bytes.data() && copied < bytes.data() + bytes.size());
    const Value found = decode_message(bytes, std::exchange(room, nullptr), {.mmap = true});
    const std::byte* w = data_of(found["w"]);
    EXPECT_EQ(found, state);
    EXPECT_EQ(w >= bytes.data() && w < bytes.data() + bytes.size(), shift == 0);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(w) % 64, 0U);
    EXPECT_EQ(found["w"].as_tensor().is_writable(), shift == 1);
    EXPECT_TRUE(found["w"].as_tensor().is_tied_to(found["w2"].as_tensor()));
  }
  EXPECT_EQ(data_of(decode_message(message.buffers(), {}, {.mmap = true})["v"]), data_of(state["v"]));
}

TEST(Message, MayBeSplitAtEveryByteAndIsRefusedIfCutOrChanged) {
  const Value state = small_state();
  Bytes bytes = joined(Message(state));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    SCOPED_TRACE(at);
    const Span parts[] = {Span(bytes).first(at), Span(bytes).subspan(at)};
    EXPECT_EQ(decode_message(parts), state);
    EXPECT_EQ(decode_message(parts, {}, {.mmap = true}), state);
    EXPECT_FAILS(decode_message(parts[0]), Code::kTruncated);
    bytes[at] ^= std::byte{1};
    // Padding is not looked at, and changes no value.
    try {
      EXPECT_EQ(decode_message(bytes), state);
      EXPECT_EQ(bytes[at], std::byte{1});
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("<message>: "));
    }
    bytes[at] ^= std::byte{1};
  }
}

TEST(Message, NamesADamagedTensor) {
  const Value state = large_state();
  for (const char* name : {"w", "v", "b"}) {
    Bytes bytes = joined(Message(state));
    damage(bytes, state[name]);
    EXPECT_FAILS(decode_message(bytes), Code::kCorrupt, std::string("\"") + name + "\"", "crc32c");
    EXPECT_FAILS(decode_message(bytes, {}, {.mmap = true}), Code::kCorrupt, "crc32c");
    EXPECT_FALSE(decode_message(bytes, {}, {.verify = false}) == state);
  }
}

TEST(Message, CarriesTheLogicalValuesOfViewsAndLazyTensors) {
  Bytes file;
  save(file, large_state());
  const Tensor stepped = ramp(1000).slice({{.step = -3}});
  const Value state = Map{{"a", stepped}, {"b", stepped}, {"lazy", open(file).at("v")}};
  const Message message(state);
  const Value found = decode_message(message.buffers());
  EXPECT_EQ(found, read(state));
  EXPECT_EQ(data_of(found["a"]), data_of(found["b"]));
}

TEST(Message, IsCompressedOrADeltaAsAFileIs) {
  Value base = large_state();
  base["ramp"] = ramp(3'000'000);
  for (const Compression compression : {Compression::kAuto, Compression::kZstd}) {
    const Bytes bytes = joined(Message(base, {.compression = compression}));
    EXPECT_LT(bytes.size(), Message(base).size() * 0.9);
    EXPECT_EQ(decode_message(bytes), base);
    EXPECT_EQ(open(bytes).verify().unchecked_tensors, 0U);
    EXPECT_TRUE(bytes == joined(Message(base, {.compression = compression, .threads = 1})));
    EXPECT_FAILS(decode_message(bytes, {}, {.limits = {.max_inflated_bytes = 100}}), Code::kLimit,
                 "max_inflated_bytes");
  }
  Value next = load(joined(Message(base)));
  next["b"] = random_tensor(DType::kBF16, {33}, 2);
  const Message delta(next, {.base = base});
  EXPECT_LT(delta.size(), 4096U);
  EXPECT_EQ(decode_message(delta.buffers(), {}, {.base = base}), next);
  EXPECT_FAILS(decode_message(delta.buffers()), Code::kBase, "delta");
  EXPECT_EQ(decode_message(Message("text", {.compression = Compression::kAuto}).buffers()), Value("text"));
}

struct Push {
  std::int64_t step;
  std::string name;
  Tensor gradient;
};

TEST(Message, CarriesAStructWithoutCopyingItsTensors) {
  const Push push{3, "layer", ramp(64)};
  const Message message(to_value(push));
  const auto found = from_value<Push>(decode_message(message.buffers(), {}, {.mmap = true}));
  EXPECT_EQ(found.step, 3);
  EXPECT_EQ(found.name, "layer");
  EXPECT_TRUE(found.gradient.is_tied_to(push.gradient));
}

// A transport that insists on equal sizes.
struct Blocks {
  void send(const Message& message) {
    send_blocks(message, [&](Span block) {
      sent_from.push_back(block.data());
      queue.emplace_back(block.begin(), block.end());
    });
  }
  Value receive(const ReceiveOptions& options = {}) {
    const auto take = [&](std::span<std::byte> block) {
      if (queue.empty() || queue.front().size() != block.size()) throw std::logic_error("out of step");
      received_at.push_back(block.data());
      std::ranges::copy(queue.front(), block.begin());
      queue.pop_front();
    };
    return receive_blocks(take, options, "peer");
  }
  std::deque<Bytes> queue;
  std::vector<const std::byte*> sent_from;
  std::vector<const std::byte*> received_at;
};

TEST(Blocks, LargeTensorsGoStraightFromMemoryToMemory) {
  const Value state = large_state(5'000'001);
  Blocks blocks;
  blocks.send(Message(state));
  const Value found = blocks.receive();
  EXPECT_EQ(found, state);
  EXPECT_TRUE(blocks.queue.empty());
  EXPECT_EQ(std::ranges::count(blocks.sent_from, data_of(state["w"])), 1);
  EXPECT_EQ(std::ranges::count(blocks.received_at, data_of(found["w"])), 1);

  blocks.send(Message(small_state()));
  EXPECT_EQ(blocks.queue.size(), 2U);
  EXPECT_EQ(to_hex(Span(blocks.queue[0]).first(12)), to_hex(from_hex("894b4547424c4b0a 01000000")));
  EXPECT_EQ(blocks.receive(), small_state());
}

TEST(Blocks, AllAreTakenWhateverIsWrong) {
  const Value state = large_state();
  const struct {
    std::size_t damaged_block;
    ReceiveOptions options;
    Code code;
  } cases[] = {{0, {.max_bytes = 100}, Code::kLimit},
               {0, {.like = small_state()}, Code::kMismatch},
               {2, {}, Code::kCorrupt},
               {3, {}, Code::kCorrupt}};
  Blocks blocks;
  for (const auto& c : cases) {
    blocks.send(Message(state));
    if (c.damaged_block != 0) blocks.queue[c.damaged_block][70] ^= std::byte{1};
    EXPECT_FAILS(blocks.receive(c.options), c.code, "peer: ");
    EXPECT_TRUE(blocks.queue.empty());
  }
  blocks.queue = {Bytes(16)};
  EXPECT_FAILS(blocks.receive(), Code::kUnknownFormat, "not a tensorkeg message");
  blocks.queue = {from_hex("894b4547424c4b0a 01000000 ffffffff")};
  EXPECT_FAILS(blocks.receive(), Code::kCorrupt, "sizes of its blocks");
}

TEST(Receiving, FillsDestinationsOfAnyKind) {
  Blocks blocks;
  for (const std::int64_t size : {10, 700'001}) {
    for (const Compression compression : {Compression::kNone, Compression::kAuto}) {
      const Value state = Map{{"step", 1}, {"w", ramp(size)}, {"other", ramp(5)}};
      const Value& w = state["w"];
      Value tied = state;
      tied["w2"] = w;
      const auto dense = [&] { return random_tensor(DType::kF32, {size}); };
      const Value destinations[] = {Map{{"w", dense()}},
                                    Map{{"w", random_tensor(DType::kF32, {2 * size}).slice({{.step = 2}})}},
                                    Map{{"w", dense()}, {"w2", dense()}}};
      for (const Value& into : destinations) {
        blocks.send(Message(tied, {.compression = compression}));
        const Value found = blocks.receive({.into = into});
        EXPECT_EQ(found, tied);
        EXPECT_EQ(data_of(found["w"]), data_of(into["w"]));
        for (const Entry& entry : into.as_map()) EXPECT_EQ(entry.value, w);
      }
    }
  }
}

TEST(Receiving, AppliesADeltaInPlace) {
  const Value mine = large_state();
  const Value next = large_state(700'001, 2);
  Blocks blocks;
  blocks.send(Message(next, {.base = mine}));
  EXPECT_EQ(blocks.receive({.into = mine, .read = {.base = mine}}), next);
  EXPECT_EQ(mine, next);
}

TEST(Receiving, ShowsTheHeaderFirst) {
  const Value state = large_state();
  Tensor supplied;
  Blocks blocks;
  blocks.send(Message(state, {.metadata = Map{{"id", 5}}}));
  const Value found = blocks.receive({.on_header = [&](const Value& tree, const Value& metadata) {
    EXPECT_FALSE(blocks.queue.empty());
    EXPECT_EQ(metadata["id"], Value(5));
    EXPECT_EQ(tree["step"], Value(7));
    EXPECT_FAILS(read(tree), Code::kInvalidArgument, "inspected");
    supplied = Tensor::empty(tree["w"].as_tensor().dtype(), tree["w"].as_tensor().shape());
    return Map{{"w", supplied}};
  }});
  EXPECT_EQ(found, state);
  EXPECT_EQ(data_of(found["w"]), supplied.data());
}

TEST(Receiving, RefusesWhatIsNotExpected) {
  const Value state = Map{{"w", ramp(6)}, {"step", 1}};
  Blocks blocks;
  const auto receive = [&](const ReceiveOptions& options) {
    blocks.send(Message(state));
    return blocks.receive(options);
  };
  EXPECT_EQ(receive({.like = Map{{"w", Tensor::empty(DType::kF32, {6})}}}), state);
  EXPECT_FAILS(receive({.like = Map{{"w", ramp(7)}}}), Code::kMismatch, "expected f32 [7]", "found f32 [6]");
  EXPECT_FAILS(receive({.like = Map{{"x", ramp(6)}}}), Code::kMismatch, "\"x\"", "found no tensor");
  EXPECT_FAILS(receive({.like = Map()}), Code::kMismatch, "expected no tensor at \"w\"");
  EXPECT_FAILS(receive({.into = Map{{"w", ramp(7)}}}), Code::kMismatch, "\"w\"", "f32 [7]");

  const Message small_on_the_wire(ramp(1'000'000), {.compression = Compression::kZstd});
  blocks.send(small_on_the_wire);
  EXPECT_FAILS(blocks.receive({.max_bytes = 1'000'000}), Code::kLimit, "its tensors", "max_bytes");
}

}  // namespace
}  // namespace keg
