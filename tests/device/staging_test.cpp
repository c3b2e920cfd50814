#include <cstdlib>
#include <future>
#include <random>

#include "core/tree.hpp"
#include "device/fixture.hpp"
#include "support/files.hpp"
#include "support/memory.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/channel.hpp"
#include "tensorkeg/writer.hpp"

namespace keg::test {
namespace {

using Staging = DeviceTest;

Bytes saved(const Value& tree, const WriteOptions& options = {}) {
  Bytes bytes;
  save(bytes, tree, options);
  return bytes;
}

// Its high bytes repeat, so that it compresses.
Tensor weights(Shape shape, std::uint64_t seed) {
  Tensor tensor = random_tensor(DType::kF32, std::move(shape), seed);
  std::byte* bytes = tensor.data();
  for (std::uint64_t at = 3, size = tensor.byte_size(); at < size; at += 4) bytes[at] = std::byte{0x3c};
  return tensor;
}

// Tensors that fill several pinned buffers, end within one, and share one.
Value model(std::uint64_t seed = 1) {
  Value tree;
  tree["large"] = weights({1500, 1001}, seed);
  tree["medium"] = weights({300, 333}, seed + 1);
  tree["empty"] = Tensor::empty(DType::kF32, {0, 3});
  for (int i = 0; i < 20; ++i) tree["small" + std::to_string(i)] = weights({7 + i}, seed + i);
  return tree;
}

// `memory` has 16-bit elements.
struct View {
  Shape shape;
  Shape strides;
  std::int64_t first = 0;

  [[nodiscard]] Tensor of(const Tensor& memory) const {
    return Tensor::share(nullptr, memory.data() + 2 * first, memory.dtype(), shape,
                         {.strides = strides, .device = memory.device()});
  }
};

TEST_F(Staging, SavesAndLoadsEveryFormat) {
  const Value many = model();
  const Value one = many.at("large");
  const TempDir folder;
  for (const std::string_view name : format_names()) {
    SCOPED_TRACE(name);
    const WriteOptions options{.format = std::string(name), .durable = false};
    const bool holds_one = name == "npy" || name == "torsh" || name == "tvm-tensor";
    const Value on_device = all_to_device(holds_one ? one : many);
    Value recorded = holds_one ? one : many;
    replace_tensors(recorded, [](Tensor& tensor) { tensor = tensor.with_attributes({.saved_on = kFirst}); });

    save(folder / "file", on_device, options);
    EXPECT_TRUE(read_file(folder / "file") == saved(recorded, options));
    EXPECT_EQ(all_to_host(load(folder / "file", {.device = last()})), load(folder / "file"));
  }
}

TEST_F(Staging, GivesTheSameResultsWithAnyThreadsAndCodec) {
  const Value tree = model();
  const Value on_device = all_to_device(tree);
  for (const Compression compression : {Compression::kNone, Compression::kAuto, Compression::kZstd}) {
    const Bytes bytes = saved(on_device, {.compression = compression, .threads = 1});
    EXPECT_TRUE(saved(on_device, {.compression = compression, .threads = 5}) == bytes);
    EXPECT_EQ(load(bytes), tree);
    for (const int threads : {1, 5}) {
      EXPECT_EQ(all_to_host(load(bytes, {.threads = threads, .device = kFirst})), tree);
    }
  }
}

TEST_F(Staging, RecordsDevicesAndKeepsTies) {
  const Tensor first = weights({1000}, 1);
  const Tensor second = weights({900, 700}, 2);
  Value tree;
  tree["a"] = to_device(first).with_attributes({.requires_grad = true});
  tree["b"] = to_device(second, last());
  tree["tied"] = tree["b"];
  tree["host"] = first;
  const Bytes bytes = saved(tree);
  EXPECT_LT(bytes.size(), 2 * second.byte_size());

  const Value on_host = load(bytes);
  EXPECT_EQ(on_host.at("a").as_tensor().attributes(),
            (Attributes{.requires_grad = true, .saved_on = kFirst}));
  EXPECT_EQ(on_host.at("b").as_tensor().attributes().saved_on, last());
  EXPECT_EQ(on_host.at("host").as_tensor().attributes().saved_on, Device());
  EXPECT_EQ(on_host.at("tied").as_tensor(), second);

  const Value back = load(bytes, {.mmap = true, .device = last()});
  EXPECT_TRUE(back.at("b").as_tensor().is_tied_to(back.at("tied").as_tensor()));
  EXPECT_FALSE(back.at("a").as_tensor().is_tied_to(back.at("host").as_tensor()));
  EXPECT_EQ(back.at("a").as_tensor().device(), last());
  EXPECT_TRUE(back.at("a").as_tensor().attributes().requires_grad);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(back.at("host").as_tensor().data()) % 256, 0);
}

TEST_F(Staging, FillsTensorsOnSeveralDevicesAndTheHost) {
  const Value tree = model(1);
  const Value old = model(50);
  Value destination;
  destination["large"] = to_device(old.at("large").as_tensor(), last());
  destination["medium"] = old.at("medium");
  destination["small1"] = to_device(old.at("small1").as_tensor());
  destination["small2"] = to_device(old.at("small2").as_tensor(), last());
  const auto expect_filled_from = [&](const Value& source) {
    for (const auto& [key, value] : destination.as_map()) {
      const Tensor& tensor = value.as_tensor();
      EXPECT_EQ(tensor.device() == Device() ? tensor : to_host(tensor), source.at(key).as_tensor());
    }
  };
  load_into(saved(tree), destination, {.strict = false});
  expect_filled_from(tree);
  read_into(model(2), destination);
  expect_filled_from(model(2));
  read_into(all_to_device(tree), destination);
  expect_filled_from(tree);
}

TEST_F(Staging, ReadsSlices) {
  const Value tree = model();
  const Archive file = open(saved(tree, {.compression = Compression::kAuto}), {.device = kFirst});
  const std::vector<std::vector<Slice>> cases = {
      {}, {{100, 900}}, {{}, {5, 600, 3}}, {{.step = -1}}, {{4, 4}}};
  for (const std::vector<Slice>& slices : cases) {
    EXPECT_EQ(to_host(file.read("large", slices)), tree.at("large").as_tensor().slice(slices));
  }
  EXPECT_EQ(file.map("large").device(), Device());
}

TEST_F(Staging, TakesMemoryFromTheCaller) {
  Value tree = model();
  tree["tied"] = tree["large"];
  std::vector<Tensor> given;
  const auto allocate = [&](const Tensor& wanted) -> std::optional<Tensor> {
    if (wanted.byte_size() < 1000) return {};
    return given.emplace_back(to_device(weights(wanted.shape(), 9), last()));
  };
  const Value back = load(saved(tree), {.allocate = allocate});
  ASSERT_EQ(given.size(), 2);
  EXPECT_TRUE(back.at("tied").as_tensor().is_tied_to(given[0]));
  EXPECT_EQ(to_host(given[0]), tree.at("large").as_tensor());
  EXPECT_EQ(back.at("small3"), tree.at("small3"));
  EXPECT_FAILS(load(saved(tree), {.allocate = [&](const Tensor&) { return given[1]; }}),
               Code::kInvalidArgument, "allocate", "[1500, 1001]", "[300, 333]");
}

TEST_F(Staging, CopiesViewsAndLeavesTheirGapsAlone) {
  const struct {
    const char* what;
    View view;
    bool can_be_filled = true;
  } cases[] = {
      {"transposed", {{1101, 1300}, {1, 1101}}},
      {"some columns", {{1500, 801}, {1000, 1}, 7}},
      {"every other element", {{700'001}, {2}}},
      {"reversed rows", {{1200, 1001}, {-1001, 1}, 1199 * 1001}},
      {"channels last", {{8, 33, 70, 61}, {33 * 70 * 61, 1, 61 * 33, 33}}},
      {"a corner of each matrix", {{5000, 2, 3}, {100, 10, 1}}},
      {"rows far apart", {{3, 5}, {400'000, 2}}},
      {"one column, of more rows than 16 bits count", {{300'000, 2}, {5, 1}, 1}},
      {"broadcast", {{3, 1000, 500}, {0, 1, 0}}, false},
      {"overlapping windows", {{900, 40}, {3, 1}}, false},
  };
  for (const auto& [what, view, can_be_filled] : cases) {
    SCOPED_TRACE(what);
    const Tensor host = random_tensor(DType::kU16, {1'500'100});
    const Tensor memory = to_device(host, view.shape.size() == 2 ? last() : kFirst);
    EXPECT_EQ(load(saved(view.of(memory))).as_tensor(), view.of(host));
    if (!can_be_filled) continue;
    const Bytes file = saved(random_tensor(DType::kU16, view.shape, 2));
    load_into(file, view.of(memory));
    load_into(file, view.of(host));
    EXPECT_EQ(to_host(memory), host);
  }
}

TEST_F(Staging, CopiesRandomViews) {
  std::mt19937 random(1);
  const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(random() % limit); };
  const Tensor host = random_tensor(DType::kU16, {20'000});
  const Tensor memory = to_device(host);
  for (int round = 0; round < 200; ++round) {
    // Axes with and without gaps, in any order and direction.
    View view;
    std::int64_t reach = 1;
    for (std::int64_t rank = 1 + below(4); rank > 0; --rank) {
      const std::int64_t size = 1 + below(6);
      const std::int64_t stride = reach + below(2) * below(4);
      const std::int64_t place = below(std::ssize(view.shape) + 1);
      const bool backwards = below(4) == 0;
      view.shape.insert(view.shape.begin() + place, size);
      view.strides.insert(view.strides.begin() + place, backwards ? -stride : stride);
      if (backwards) view.first += stride * (size - 1);
      reach += stride * (size - 1);
    }
    SCOPED_TRACE(to_string(view.shape) + " by " + to_string(view.strides));
    const Tensor values = random_tensor(DType::kU16, view.shape, round);
    read_into(values, view.of(memory));
    read_into(values, view.of(host));
    ASSERT_EQ(to_host(memory), host);
    ASSERT_EQ(load(saved(view.of(memory))).as_tensor(), values);
  }
}

TEST_F(Staging, FollowsTheWorkOnTheCallersStream) {
  const Tensor before = weights({2'500'000}, 1);
  const Tensor after = weights({2'500'000}, 2);
  const Tensor update = to_device(after);
  for (void* stream : {static_cast<void*>(nullptr), rig->new_stream(0), rig->per_thread_stream()}) {
    const device::Queue queue{kFirst, stream};
    const Tensor tensor = to_device(before).with_stream(stream);
    rig->copy_later(queue, tensor.data(), update.data(), tensor.byte_size());
    EXPECT_EQ(load(saved(tensor.slice({{1}}), {.threads = 3})).as_tensor(), after.slice({{1}}));

    // Queued work still sees the old values, and any stream sees the new ones on return.
    const Tensor seen = to_device(before);
    rig->copy_later(queue, seen.data(), tensor.data(), tensor.byte_size());
    load_into(saved(before), tensor, {.threads = 3});
    EXPECT_EQ(to_host(tensor), before);
    rig->synchronise(queue);
    EXPECT_EQ(to_host(seen), after);
  }
}

TEST_F(Staging, MakesAndAppliesDeltas) {
  const Value base = model();
  const Value next = model();
  next.at("large").as_tensor().values<float>()[1'000'000] = 1;
  next.at("small4").as_tensor().values<float>()[1] = 2;
  const Value on_device = all_to_device(base);
  const Bytes delta = saved(all_to_device(next, last()), {.base = on_device});
  EXPECT_LT(delta.size(), 10'000);
  EXPECT_EQ(load(delta, {.base = base}), next);
  EXPECT_EQ(load(delta, {.base = on_device}), next);
  EXPECT_EQ(all_to_host(load(delta, {.base = base, .device = kFirst})), next);

  load_into(delta, on_device, {.base = on_device, .threads = 3});
  EXPECT_EQ(all_to_host(on_device), next);
  EXPECT_FAILS(load_into(delta, on_device, {.base = on_device}), Code::kBase, "large");
  EXPECT_EQ(all_to_host(on_device), next);
}

TEST_F(Staging, AppliesADeltaToAViewInPlace) {
  const View view{{1101, 1300}, {1, 1101}};
  const Tensor host = random_tensor(DType::kU16, {1101 * 1300});
  const Tensor memory = to_device(host);
  const Tensor next = view.of(host).clone();
  next.values<std::uint16_t>()[700'000] ^= 1;
  load_into(saved(next, {.base = view.of(host)}), view.of(memory), {.base = view.of(memory), .threads = 3});
  const Tensor result = to_host(memory);
  EXPECT_EQ(view.of(result), next);
}

TEST_F(Staging, AWriterIsDoneWithEachTensorOnReturn) {
  const Value tree = model();
  Bytes bytes;
  Writer writer(bytes);
  for (const auto& [key, value] : tree.as_map()) writer.add({key}, to_device(value.as_tensor(), last()));
  writer.finish();
  EXPECT_EQ(load(bytes), tree);
  EXPECT_EQ(open(bytes).read("small0").attributes().saved_on, last());
}

TEST_F(Staging, KeepsHostMemoryBounded) {
  constexpr std::int64_t kRows = 6 << 10;
  constexpr std::int64_t kColumns = 32 << 10;
  constexpr std::uint64_t kSize = kRows * kColumns;
  const TempDir folder;
  // Overlapping windows give rows that all differ, for far fewer random numbers.
  const Tensor seed = random_tensor(DType::kU64, {kRows + kColumns / 8});
  const Tensor windows = Tensor::share(nullptr, seed.data(), DType::kU64, {kRows, kColumns / 8}, {{1, 1}});
  const Tensor host = windows.clone().reshape({kSize / 8});
  const Tensor tensor = to_device(host);
  const Tensor row = host.slice({{0, 512}});
  EXPECT_LT(host_growth([&] { save(folder / "large.keg", tensor, {.durable = false, .threads = 2}); }),
            kSize / 4);
  read_into(Tensor::share(nullptr, row.data(), DType::kU64, host.shape(), {.strides = {0}}), tensor);
  EXPECT_LT(host_growth([&] { load_into(folder / "large.keg", tensor, {.threads = 2}); }), kSize / 4);
  EXPECT_EQ(to_host(tensor), host);

  std::pair<Channel, Channel> ends = Channel::pair();
  const Tensor received = to_device(host);
  read_into(Tensor::share(nullptr, row.data(), DType::kU64, host.shape(), {.strides = {0}}), received);
  EXPECT_LT(host_growth([&] {
              auto sent = std::async([&] { ends.first.send(tensor); });
              static_cast<void>(ends.second.receive({.into = received}));
              sent.get();
            }),
            kSize / 4);
  EXPECT_EQ(to_host(received), host);

  // Stored out of order, as a torch file may have it.
  const std::vector<Slice> reversed{{.step = -1}};
  const Tensor lazy = open(folder / "large.keg").tree().as_tensor().reshape({kRows, kColumns / 8});
  const Tensor rows = tensor.reshape(lazy.shape());
  EXPECT_LT(host_growth([&] { read_into(lazy.slice(reversed), rows, {.threads = 2}); }), kSize / 2);
  EXPECT_EQ(to_host(rows), host.reshape(lazy.shape()).slice(reversed));
}

TEST_F(Staging, SendsAndReceivesMessages) {
  const Value tree = model();
  const Value on_device = all_to_device(tree);
  const Message message(on_device);
  EXPECT_EQ(decode_message(message.buffers()), tree);
  EXPECT_EQ(all_to_host(decode_message(message.buffers(), {}, {.device = last()})), tree);

  for (const bool shared_memory : {false, true}) {
    for (const Compression compression : {Compression::kNone, Compression::kAuto}) {
      std::pair<Channel, Channel> ends = Channel::pair({.shared_memory = shared_memory});
      auto sent = std::async([&] { ends.first.send(on_device, {.compression = compression}); });
      const Tensor large = to_device(weights({1500, 1001}, 7));
      const Tensor medium = weights({300, 333}, 7);
      const Value received = ends.second.receive(
          {.into = Map{{"large", large}, {"medium", medium}}, .read = {.device = last()}});
      sent.get();
      EXPECT_TRUE(received.at("large").as_tensor().is_tied_to(large));
      EXPECT_TRUE(received.at("medium").as_tensor().is_tied_to(medium));
      EXPECT_EQ(to_host(large), tree.at("large").as_tensor());
      EXPECT_EQ(medium, tree.at("medium").as_tensor());
      EXPECT_EQ(received.at("small3").as_tensor().device(), last());
      EXPECT_EQ(to_host(received.at("small3").as_tensor()), tree.at("small3").as_tensor());
    }
  }
}

TEST_F(Staging, SendsNoDamagedChunkToTheDevice) {
  const Tensor values = weights({1'000'000}, 1);
  Bytes bytes = saved(Map{{"w", values}});
  bytes[bytes.size() / 2] ^= std::byte{1};
  EXPECT_FAILS(load(bytes, {.device = kFirst}), Code::kCorrupt, "\"w\"", "crc32c");

  const Tensor destination = to_device(values);
  EXPECT_FAILS(load_into(bytes, Map{{"w", destination}}), Code::kCorrupt, "\"w\"");
  EXPECT_EQ(to_host(destination), values);
}

TEST_F(Staging, LeavesNothingRunningWhenCancelled) {
  const Value on_device = all_to_device(List{weights({4'000'000}, 1)});
  int asked = 0;
  const auto third_time = [&] { return ++asked % 3 == 0; };
  EXPECT_FAILS(saved(on_device, {.threads = 1, .cancelled = third_time}), Code::kCancelled);
  EXPECT_FAILS(load(saved(on_device), {.threads = 1, .cancelled = third_time, .device = kFirst}),
               Code::kCancelled);
}

TEST_F(Staging, ReportsAFailureOfAnyCall) {
  const Tensor host = weights({1'200'000}, 1);
  const Value tree = List{to_device(host), to_device(host, last()).slice({{0, 100, 2}})};
  const int held = rig->leftovers();
  bool was_spared = false;
  for (int calls = 0; !was_spared; ++calls) {
    std::string message;
    Value back;
    rig->fail_after(calls);
    try {
      back = load(saved(tree, {.threads = 2}), {.threads = 2, .device = kFirst});
    } catch (const Error& error) {
      message = error.what();
    }
    was_spared = rig->fail_after(-1);
    if (was_spared) {
      ASSERT_EQ(message, "");
      EXPECT_EQ(all_to_host(back), Value(List{host, host.slice({{0, 100, 2}})}));
    } else {
      EXPECT_NE(message.find("cuda:"), std::string::npos) << "after " << calls << " calls: " << message;
      ASSERT_EQ(rig->leftovers(), held);
    }
  }
}

TEST_F(Staging, RefusesWhatItCannotReachBeforeWriting) {
  const TempDir folder;
  const Tensor host = weights({100}, 1);
  const Tensor tensor = to_device(host);
  const auto claimed = [](const Tensor& memory, MemoryLayout layout) {
    return Tensor::share(nullptr, memory.data(), memory.dtype(), memory.shape(), std::move(layout));
  };
  const auto write = [&](const Tensor& what) { save(folder / "out.keg", what, {.atomic = false}); };
  const Device missing{Device::kCuda, 99};

  EXPECT_FAILS(load(Input(saved(host)), {.device = missing}), Code::kUnsupported, "<memory>", "cuda:99");
  EXPECT_FAILS(load(saved(1), {.device = missing}), Code::kUnsupported, "cuda:99 is not available");
  EXPECT_FAILS(write(claimed(tensor, {.device = missing})), Code::kUnsupported, "out.keg", "cuda:99");
  EXPECT_FAILS(write(claimed(tensor, {.device = {Device::kMetal}})), Code::kUnsupported, "metal:0");
  EXPECT_FAILS(write(claimed(tensor, {.big_endian = true, .device = kFirst})), Code::kUnsupported,
               "big-endian");
  EXPECT_FAILS(write(claimed(host, {.device = kFirst})), Code::kInvalidArgument, "f32 [100]",
               "device memory");
  EXPECT_FAILS(read_into(host, claimed(host, {.device = kFirst})), Code::kInvalidArgument, "device memory");
  if (last() != kFirst) {
    EXPECT_FAILS(write(claimed(tensor, {.device = last()})), Code::kInvalidArgument, "on cuda:0");
    EXPECT_FAILS(write(tensor.with_stream(rig->new_stream(1))), Code::kInvalidArgument, "stream");
  }
  const device::Queue queue{kFirst, rig->new_stream(0)};
  rig->capture(queue, true);
  EXPECT_FAILS(write(tensor.with_stream(queue.stream)), Code::kInvalidArgument, "graph");
  rig->capture(queue, false);
  EXPECT_TRUE(folder.names().empty());

  const Tensor huge =
      Tensor::share(nullptr, host.data(), DType::kF32, {std::int64_t{1} << 42}, {.strides = {0}});
  EXPECT_FAILS(read(List{host, huge}, {.device = kFirst}), Code::kLimit, "cuda:0", "out of memory");
}

// The real back end, on a machine that has no driver or hides its GPUs.
TEST(NoGpu, LoadsAFileFromAGpuAndRefusesTheDevice) {
  ASSERT_EQ(::setenv("CUDA_VISIBLE_DEVICES", "", 1), 0);
  const Device gpu{Device::kCuda, 0};
  const Tensor values = weights({10}, 1);
  const TempDir folder;
  save(folder / "gpu.keg", values.with_attributes({.saved_on = gpu}), {.durable = false});

  EXPECT_EQ(load(folder / "gpu.keg").as_tensor(), values);
  EXPECT_FAILS(load(folder / "gpu.keg", {.device = gpu}), Code::kUnsupported, "gpu.keg",
               "the device cuda:0 is not available");
  EXPECT_FAILS(saved(Tensor::share(nullptr, values.data(), DType::kF32, {10}, {.device = gpu})),
               Code::kUnsupported, "the device cuda:0 is not available");
}

}  // namespace
}  // namespace keg::test
