// Pipes, streams, the user's own sources and sinks, and the Writer.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>
#include <utility>

#include "archive/samples.hpp"
#include "support/memory.hpp"

namespace keg::test {
namespace {

struct CountingSource : Source {
  Bytes bytes;
  int reads = 0;
  std::uint64_t size() override { return bytes.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) override {
    ++reads;
    std::memcpy(out.data(), &bytes.at(offset), out.size());
  }
};

struct Pipe {
  int ends[2] = {};
  explicit Pipe(int flags = 0) { EXPECT_EQ(pipe2(ends, flags), 0); }
  ~Pipe() { close(ends[0]); }
  /// Runs `work` on another thread, and then closes the writing end.
  template <class Work>
  std::jthread write(Work work) {
    return std::jthread([this, work] {
      work(Descriptor{ends[1]});
      close(ends[1]);
    });
  }
};

std::vector<Value> several_states() {
  return {tensor_of<float>({1}, {}), Tensor::empty(DType::kF32, {0}), Tensor::empty(DType::kI8, {2, 0, 3}),
          Map{{"a", large_state(1)}, {"b", large_state(9)}}, "the last"};
}

TEST(Streams, EachLoadTakesExactlyOneKeg) {
  const std::vector<Value> states = several_states();
  const auto save_all = [&](const Output& output) {
    for (const Compression compression : {Compression::kNone, Compression::kAuto}) {
      for (const Value& state : states) save(output, state, {.compression = compression});
    }
  };
  const auto load_all = [&](const Input& input) {
    for (std::size_t i = 0; i < 2 * states.size(); ++i)
      EXPECT_TRUE(load(input) == states[i % states.size()]) << i;
    EXPECT_FAILS(load(input), Code::kUnknownFormat, "empty");
  };

  std::stringstream stream;
  save_all(stream);
  load_all(stream);

  Pipe pipe(O_NONBLOCK);
  const std::jthread writer = pipe.write(save_all);
  load_all(Descriptor{pipe.ends[0]});

  TempDir folder;
  const int fd = ::open((folder / "log").c_str(), O_RDWR | O_CREAT, 0600);
  save_all(Descriptor{fd});
  lseek(fd, 0, SEEK_SET);
  load_all(Descriptor{fd});
  close(fd);
}

TEST(Streams, ANamedPipeIsWrittenToAndNotReplaced) {
  TempDir folder;
  const auto path = folder / "pipe.safetensors";
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const Value state = large_state();
  const std::jthread writer([&] { save(path, state); });
  EXPECT_EQ(load(path), state);
  EXPECT_TRUE(std::filesystem::is_fifo(path));
}

TEST(Streams, ABrokenEndIsAnError) {
  Pipe pipe;
  close(std::exchange(pipe.ends[0], pipe.ends[1]));
  EXPECT_FAILS(save({Descriptor{pipe.ends[1]}, "to the peer"}, large_state()), Code::kIo, "to the peer",
               "Broken pipe");
  EXPECT_FAILS(load(Descriptor{-1}), Code::kIo, "Bad file descriptor");

  std::stringstream stream;
  save(stream, large_state(), {.compression = Compression::kZstd});
  stream.str(stream.str().substr(0, 5000000));
  EXPECT_FAILS(load(stream), Code::kTruncated, "found 5000000");
  std::fstream closed;
  EXPECT_FAILS(save(closed, 1), Code::kIo, "not open");
  EXPECT_FAILS(load(closed), Code::kIo, "not open");
}

TEST(Streams, ASlowSourceGetsAFewLargeReads) {
  Value tree;
  for (int i = 0; i < 1000; ++i) tree["t" + std::to_string(i)] = random_tensor(DType::kF32, {5000}, i);
  for (const Way& way : ways()) {
    const auto source = std::make_shared<CountingSource>();
    source->bytes = saved(tree, way.options);
    EXPECT_TRUE(load(source, {.mmap = true}) == tree);
    EXPECT_LE(source->reads, 5) << way.name;
  }
}

TEST(Streams, ASinkGetsTheBytesInOrderAndItsExceptionComesThrough) {
  struct : Sink {
    Bytes bytes;
    std::size_t room = SIZE_MAX;
    void write(std::span<const std::byte> more) override {
      if (bytes.size() + more.size() > room) throw std::length_error("full");
      bytes.insert(bytes.end(), more.begin(), more.end());
    }
  } sink;
  const Value state = large_state();
  for (Way way : ways()) {
    way.options.threads = 3;
    sink.bytes.clear();
    sink.room = 5 << 20;
    EXPECT_THROW(save(sink, state, way.options), std::length_error);
    sink.bytes.clear();
    sink.room = SIZE_MAX;
    save(sink, state, way.options);
    EXPECT_TRUE(sink.bytes == saved(state, way.options));
  }
}

TEST(Writer, BuildsATreeFromReusedMemory) {
  TempDir folder;
  for (const Compression compression : {Compression::kNone, Compression::kAuto}) {
    Writer writer(folder / "f.keg", {.metadata = Map{{"by", "parts"}}, .compression = compression});
    Value want;
    const Tensor reused = Tensor::empty(DType::kU8, {5 << 20});
    for (int i = 0; i < 12; ++i) {
      const Tensor part = reused.slice({{0, i % 4 == 3 ? 5 << 20 : 1000 * i}});
      std::memset(part.data(), i, part.byte_size());
      writer.add({i % 2 == 0 ? "even" : "odd", i}, Map{{"w", part}, {"tied", part}});
      want[i % 2 == 0 ? "even" : "odd"][i] = Map{{"w", part.clone()}, {"tied", part.clone()}};
    }
    EXPECT_FAILS(writer.add({"odd", 1}, 0), Code::kInvalidArgument, "f.keg", "odd.1", "already");
    EXPECT_FAILS(writer.add({"odd", 1, "w", "x"}, 0), Code::kInvalidArgument, "tensor at \"odd.1.w\"");
    writer.add("step", want["step"] = 7);
    EXPECT_TRUE(folder.names().empty() || folder.names()[0] != "f.keg");
    writer.finish();
    EXPECT_FAILS(writer.add("late", 1), Code::kInvalidArgument, "finished");

    const Archive file = open(folder / "f.keg");
    EXPECT_TRUE(read(file.tree()) == want);
    EXPECT_EQ(file.verify().tensors, 13);  // the two empty ones count apart
    std::filesystem::remove(folder / "f.keg");
  }
}

TEST(Writer, PublishesNothingUnlessFinished) {
  TempDir folder;
  Writer(folder / "f.keg").add("w", large_state());
  Writer failing(folder / "f.keg", {.cancelled = [] { return true; }});
  EXPECT_FAILS(failing.add("w", large_state()), Code::kCancelled);
  EXPECT_FAILS(failing.finish(), Code::kInvalidArgument, "earlier call failed");
  EXPECT_FAILS(Writer(folder / "f.safetensors"), Code::kUnsupported, "Use save");
  EXPECT_TRUE(folder.names().empty());
}

TEST(Writer, StreamsIntoAPipeWithinItsBudget) {
  constexpr std::uint64_t kBudget = 16 << 20;
  const Tensor tensor = random_tensor(DType::kF32, {1 << 20});
  Pipe pipe;
  TempDir folder;
  const std::uint64_t growth = host_growth([&] {
    const std::jthread thread = pipe.write([&](Descriptor end) {
      Writer writer(end, {.memory_budget = kBudget});
      for (int i = 0; i < 64; ++i) writer.add(i, tensor);
      writer.finish();
    });
    std::ofstream(folder / "f") << std::ifstream("/proc/self/fd/" + std::to_string(pipe.ends[0])).rdbuf();
  });
  EXPECT_LT(growth, kBudget);
  const Archive file = open(folder / "f");
  EXPECT_EQ(file.verify().bytes, 64 * tensor.byte_size());
  EXPECT_EQ(file.read(63), tensor);
}

}  // namespace
}  // namespace keg::test
