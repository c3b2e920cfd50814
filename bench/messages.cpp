// Messages: 64 MiB between two threads beside a raw socket, and 1 KiB beside protobuf and FlatBuffers.
#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <isa-l/crc.h>
#include <sys/socket.h>
#include <tensor.pb.h>
#include <tensor_generated.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <numeric>
#include <thread>

#include "tensorkeg/channel.hpp"
#include "tensorkeg/serial.hpp"

namespace {

// A state of 16 tensors of 4 MiB.

constexpr std::int64_t kTensors = 16;
constexpr std::int64_t kElements = 1 << 20;

keg::Value large_state() {
  keg::Value state;
  for (int i = 0; i < kTensors; ++i) {
    const keg::Tensor tensor = keg::Tensor::empty(keg::DType::kF32, {kElements});
    std::iota(tensor.values<float>().begin(), tensor.values<float>().end(), static_cast<float>(i));
    state["layer" + std::to_string(i)] = tensor;
  }
  return state;
}

enum class Way { kRaw, kInto, kNew };

// Blocking calls on whole tensors, with no header and no checksum.
void raw_transfer(const keg::Channel& channel, const keg::Value& state, bool sends) {
  const int fd = channel.descriptor().fd;
  for (const keg::Entry& entry : state.as_map()) {
    const keg::Tensor& tensor = entry.value.as_tensor();
    const ssize_t moved = sends ? ::send(fd, tensor.data(), tensor.byte_size(), 0)
                                : ::recv(fd, tensor.data(), tensor.byte_size(), MSG_WAITALL);
    if (moved != static_cast<ssize_t>(tensor.byte_size())) std::abort();
  }
}

// With the argument 0 states follow each other, and with 1 each waits for an answer.
void large(benchmark::State& timer, bool is_tcp, bool shared_memory, Way way) {
  auto ends = keg::Channel::pair({.shared_memory = shared_memory});
  if (is_tcp) {
    keg::Listener listener;
    ends.first = keg::Channel::connect(listener.address());
    ends.second = listener.accept();
  }
  for (const keg::Channel* end : {&ends.first, &ends.second}) ::fcntl(end->descriptor().fd, F_SETFL, 0);
  const bool answers = timer.range(0) != 0;
  const keg::Value sent = large_state();
  const keg::Value mine = large_state();
  const keg::ReceiveOptions options{.into = way == Way::kInto ? mine : keg::Value(),
                                    .read = {.check_first = false}};

  // The first rounds, which grow the socket's buffers and make the segments, are not timed.
  constexpr int kWarmUp = 6;
  std::jthread sender([&, count = kWarmUp + timer.max_iterations] {
    for (std::int64_t i = 0; i < count; ++i) {
      way == Way::kRaw ? raw_transfer(ends.first, sent, true) : ends.first.send(sent);
      if (answers) benchmark::DoNotOptimize(ends.first.receive());
    }
  });
  const auto receive = [&] {
    if (way == Way::kRaw) {
      raw_transfer(ends.second, mine, false);
    } else {
      benchmark::DoNotOptimize(ends.second.receive(options));
    }
    if (answers) ends.second.send(nullptr);
  };
  for (int i = 0; i < kWarmUp; ++i) receive();
  for ([[maybe_unused]] const auto iteration : timer) receive();
  timer.SetBytesProcessed(timer.iterations() * kTensors * kElements * 4);
}

void on_large(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("answered")
      ->Arg(0)
      ->Arg(1)
      ->Iterations(16)
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
}
BENCHMARK_CAPTURE(large, tcp_raw_socket, true, false, Way::kRaw)->Apply(on_large);
BENCHMARK_CAPTURE(large, tcp_into_tensors, true, false, Way::kInto)->Apply(on_large);
BENCHMARK_CAPTURE(large, tcp_new_memory, true, false, Way::kNew)->Apply(on_large);
BENCHMARK_CAPTURE(large, shared_memory, false, true, Way::kNew)->Apply(on_large);

// One f32 tensor of 1 KiB, encoded into one buffer, decoded, and a value of it read. Each peer keeps its
// objects from one round to the next.

struct Small {
  Small() { std::iota(values.begin(), values.end(), 0.0F); }
  std::array<std::int64_t, 2> shape{16, 16};
  std::array<float, 256> values{};
  alignas(64) std::array<std::byte, 2048> wire{};
};

void small_message(benchmark::State& timer) {
  Small small;
  const keg::Value tree = keg::Tensor::borrow(std::span(small.values), {16, 16});
  const keg::ReadOptions viewing{.mmap = true};
  for ([[maybe_unused]] const auto iteration : timer) {
    const keg::Message message(tree);
    message.copy_to(small.wire);
    const keg::Value found = keg::decode_message(std::span(small.wire).first(message.size()), {}, viewing);
    benchmark::DoNotOptimize(found.as_tensor().values<const float>()[255]);
  }
}
BENCHMARK(small_message);

// The same with the fields of protobuf's message, and the values copied out as protobuf copies them.
struct Push {
  std::int32_t dtype;
  std::array<std::int64_t, 2> shape;
  std::vector<float> values;
};

void small_struct(benchmark::State& timer) {
  const Small small;
  const Push sent{1, small.shape, {small.values.begin(), small.values.end()}};
  Push found;
  keg::Bytes wire;
  for ([[maybe_unused]] const auto iteration : timer) {
    keg::encode_message_into(wire, sent);
    keg::decode_message_into(wire, found);
    benchmark::DoNotOptimize(found.values[255]);
  }
}
BENCHMARK(small_struct);

// The tree that such a struct is.
void small_map(benchmark::State& timer) {
  Small small;
  const keg::Value tree =
      keg::to_value(Push{1, small.shape, {small.values.begin(), small.values.end()}}, keg::Numbers::kTensors);
  const keg::ReadOptions viewing{.mmap = true};
  keg::Value found;
  keg::Bytes wire;
  for ([[maybe_unused]] const auto iteration : timer) {
    keg::encode_message_into(wire, tree);
    keg::decode_message_into(wire, found, viewing);
    benchmark::DoNotOptimize(found.as_map().find("values")->as_tensor().values<const float>()[255]);
  }
}
BENCHMARK(small_map);

unsigned crc32c(const void* bytes, std::size_t size) {
  return crc32_iscsi(static_cast<unsigned char*>(const_cast<void*>(bytes)), static_cast<int>(size), 0);
}

// The least that a checked message does: a checksum at each end and one copy, with no header.
void small_floor(benchmark::State& timer) {
  Small small;
  for ([[maybe_unused]] const auto iteration : timer) {
    const unsigned sum = crc32c(small.values.data(), sizeof small.values);
    std::memcpy(small.wire.data(), small.values.data(), sizeof small.values);
    if (crc32c(small.wire.data(), sizeof small.values) != sum) std::abort();
  }
}
BENCHMARK(small_floor);

struct Typed {
  std::int32_t dtype;
  std::array<std::int64_t, 2> shape;
  std::span<const float> values;
};

void small_typed(benchmark::State& timer) {
  Small small;
  for ([[maybe_unused]] const auto iteration : timer) {
    const std::size_t size = keg::encode_into(small.wire, Typed{1, small.shape, small.values});
    benchmark::DoNotOptimize(small.wire);
    benchmark::DoNotOptimize(keg::decode<Typed>(std::span(small.wire).first(size)).values[255]);
  }
}
BENCHMARK(small_typed);

void small_protobuf(benchmark::State& timer) {
  Small small;
  proto::Tensor sent;
  proto::Tensor found;
  for ([[maybe_unused]] const auto iteration : timer) {
    sent.set_dtype(1);
    sent.mutable_shape()->Assign(small.shape.begin(), small.shape.end());
    sent.mutable_data()->assign(reinterpret_cast<const char*>(small.values.data()), sizeof small.values);
    if (!sent.SerializeToArray(small.wire.data(), small.wire.size()) ||
        !found.ParseFromArray(small.wire.data(), sent.GetCachedSize())) {
      std::abort();
    }
    benchmark::DoNotOptimize(found.data()[1023]);
  }
}
BENCHMARK(small_protobuf);

// Like the struct, the message is filled once. The checksum follows its bytes.
void small_protobuf_checked(benchmark::State& timer) {
  Small small;
  proto::Tensor sent;
  proto::Tensor found;
  sent.set_dtype(1);
  sent.mutable_shape()->Assign(small.shape.begin(), small.shape.end());
  sent.mutable_data()->assign(reinterpret_cast<const char*>(small.values.data()), sizeof small.values);
  for ([[maybe_unused]] const auto iteration : timer) {
    if (!sent.SerializeToArray(small.wire.data(), small.wire.size())) std::abort();
    const int size = sent.GetCachedSize();
    unsigned sum = crc32c(small.wire.data(), size);
    std::memcpy(&small.wire[size], &sum, sizeof sum);
    sum = crc32c(small.wire.data(), size);
    if (std::memcmp(&small.wire[size], &sum, sizeof sum) != 0 ||
        !found.ParseFromArray(small.wire.data(), size))
      std::abort();
    benchmark::DoNotOptimize(found.data()[1023]);
  }
}
BENCHMARK(small_protobuf_checked);

void small_flatbuffers(benchmark::State& timer) {
  Small small;
  flatbuffers::FlatBufferBuilder builder;
  for ([[maybe_unused]] const auto iteration : timer) {
    builder.Clear();
    const auto shape = builder.CreateVector(small.shape.data(), small.shape.size());
    const auto values = builder.CreateVector(small.values.data(), small.values.size());
    builder.Finish(flat::CreateTensor(builder, 1, shape, values));
    flatbuffers::Verifier verifier(builder.GetBufferPointer(), builder.GetSize());
    if (!flat::VerifyTensorBuffer(verifier)) std::abort();
    benchmark::DoNotOptimize(flat::GetTensor(builder.GetBufferPointer())->data()->Get(255));
  }
}
BENCHMARK(small_flatbuffers);

}  // namespace

BENCHMARK_MAIN();
