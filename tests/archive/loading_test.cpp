// Reading: damage, wrong files, mappings and the caller's memory.
#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

#include "archive/samples.hpp"
#include "support/faults.hpp"

namespace keg::test {
namespace {

Value blank_like(const Value& tree) {
  Value blank;
  for (const auto& [key, value] : tree.as_map()) {
    blank[key] = random_tensor(value.as_tensor().dtype(), value.as_tensor().shape(), 99);
  }
  return blank;
}

std::size_t place_of(const Bytes& file, const Tensor& tensor, std::size_t position) {
  const auto wanted = tensor.bytes().subspan(position, 16);
  const void* found = memmem(file.data(), file.size(), wanted.data(), wanted.size());
  if (found == nullptr) throw std::logic_error("the bytes are not in the file");
  return static_cast<const std::byte*>(found) - file.data();
}

class Loading : public testing::Test {
 protected:
  TempDir folder_;
  std::filesystem::path path_ = folder_ / "run";
  Value state_ = large_state();
};

TEST_F(Loading, ReadingACopyOfALazyTreeLeavesItLazy) {
  save(path_, state_);
  const Value lazy = open(path_).tree();
  for (const bool mmap : {false, true}) {
    EXPECT_EQ(read(lazy, {.mmap = mmap}), state_);
    for (const auto& [key, value] : lazy.as_map()) EXPECT_TRUE(value.as_tensor().is_lazy());
  }
}

TEST_F(Loading, AFlippedBitIsNamedOnEveryPathAndTheRestStillReads) {
  for (const Way& way : ways()) {
    SCOPED_TRACE(way.name);
    Bytes bytes = saved(state_, way.options);
    const Tensor& embed = state_["embed"].as_tensor();
    bytes[place_of(bytes, embed, 1003 * 4 * 600)] ^= std::byte{1};
    write_file(path_, bytes);
    const Archive file = open(path_);
    const std::function<void()> reads[] = {
        [&] { static_cast<void>(load(path_)); },
        [&] { static_cast<void>(load(path_, {.mmap = true})); },
        [&] { static_cast<void>(load({bytes, nullptr, "run"})); },
        [&] { load_into(path_, blank_like(state_)); },
        [&] { static_cast<void>(file.read("embed", {{600, 601}, {5, 6}})); },
        [&] { static_cast<void>(file.map("embed")); },
        [&] { file.verify(); },
        [&] { save(folder_ / "copy", file.tree()); },
    };
    for (const auto& call : reads)
      EXPECT_FAILS(call(), Code::kCorrupt, "run", "\"embed\"", "offset", "expected crc32c");
    EXPECT_EQ(file.read("embed", {{0, 500}}), embed.slice({{0, 500}}));
    EXPECT_EQ(Value(file.read("head")), state_["head"]);
    EXPECT_EQ(file.verify("mask").bytes, 300001);
    EXPECT_NE(load(path_, {.verify = false}), state_);
    EXPECT_EQ(folder_.names(), std::vector<std::string>{"run"});
  }
}

TEST_F(Loading, WrongFilesAreCalledWhatTheyAre) {
  const struct {
    std::string content;
    const char* words;
  } cases[] = {
      {"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 548105171\n", "git lfs pull"},
      {"\xef\xbb\xbf\n<!DOCTYPE HTML>\n<html><title>404</title>", "HTML page"},
      {"<html><body>Sign in</body></html>", "HTML page"},
      {"<?xml version=\"1.0\"?><Error><Code>AccessDenied</Code></Error>", "XML"},
      {R"({"error":"Entry not found"})", "JSON"},
      {"Entry not found", "Entry not found"},
      {"", "empty"},
      {std::string(5000, '\0'), "zeros"},
      {"\x28\xb5\x2f\xfd and so on", "zstd"},
  };
  for (const auto& c : cases) {
    write_file(path_, c.content);
    EXPECT_FAILS(load(path_), Code::kUnknownFormat, "run", c.words);
  }
  write_file(path_, cases[0].content);
  EXPECT_FAILS(load(path_, {.format = "safetensors"}), Code::kUnknownFormat, "Git LFS");
  EXPECT_FAILS(load(saved(1), {.format = "safetensors"}), Code::kUnknownFormat,
               "keg format, not safetensors");
  EXPECT_FAILS(load(folder_ / "none"), Code::kNotFound, "none", "No such file");
  EXPECT_FAILS(load("/dev/zero"), Code::kUnknownFormat, "device");
}

TEST_F(Loading, ACutOffFileGivesBothSizes) {
  for (const char* format : {"keg", "safetensors"}) {
    Bytes bytes = saved(state_, {.format = format});
    const std::string whole = "expected " + std::to_string(bytes.size());
    bytes.push_back({});
    EXPECT_FAILS(open(bytes), Code::kCorrupt, whole, "after its end");
    bytes.resize(123456);
    EXPECT_FAILS(open(bytes), Code::kTruncated, whole, "found 123456");
  }
  save(path_, state_);
  const Archive file = open(path_);
  std::filesystem::resize_file(path_, 5000);
  EXPECT_FAILS(file.read("head"), Code::kTruncated, "run");
  EXPECT_FAILS(file.map("head"), Code::kTruncated, "run");
}

TEST_F(Loading, ContentDecidesTheFormatAndTheExtensionOnlyWhatIsWritten) {
  const Value tree = Map{{"w", random_tensor(DType::kF32, {3})}};
  for (const char* name : {"model.safetensors", "MODEL.KEG", "model", "модель 模型.pt"}) {
    for (const char* format : {"keg", "safetensors"}) {
      save(folder_ / name, tree, {.format = format});
      EXPECT_EQ(open(folder_ / name).format(), format);
      EXPECT_EQ(load(folder_ / name), tree);
    }
  }
  save(folder_ / "A.SafeTensors", tree);
  EXPECT_EQ(open(folder_ / "A.SafeTensors").format(), "safetensors");
}

TEST_F(Loading, MappedTensorsAreViewsThatCannotChangeTheFile) {
  save(path_, state_);
  const Tensor mapped = open(path_).map("embed");
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  EXPECT_NE(maps.view().find(path_.native()), std::string::npos);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(mapped.data()) % 4096, 0);
  std::ranges::fill(mapped.values<float>(), 0);
  EXPECT_EQ(load(path_, {.mmap = true}), state_);

  const Bytes bytes = saved(state_);
  const Tensor view = open(bytes).map("mask");
  EXPECT_EQ(view.data(), &bytes[place_of(bytes, view, 0)]);
  EXPECT_FALSE(view.is_writable());
}

TEST_F(Loading, EachTensorOutlivesTheOthersAndTheFile) {
  for (int i = 0; i < 40; ++i)
    state_[i] = random_tensor(DType::kU8, {i % 2 == 0 ? 250000 : 300000 * (i % 9)}, i);
  save(path_, state_);
  Value back = load(path_);
  std::filesystem::remove(path_);
  for (int i = 0; i < 40; ++i) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(back[i * 7 % 40].as_tensor().data()) % 64, 0);
    back[i * 7 % 40] = state_[i * 7 % 40];
    ASSERT_TRUE(back == state_) << i;
  }
}

TEST_F(Loading, ReadIntoChecksEverythingBeforeWriting) {
  save(path_, Map{{"model", state_}, {"step", 3}});
  Value blank = Map{{"model", blank_like(state_)}};
  const Tensor untouched = blank["model"]["embed"].as_tensor().clone();
  const auto with = [&](const char* name, const Tensor& tensor) {
    Value changed = blank;
    changed["model"][name] = tensor;
    return changed;
  };
  float one = 0;
  EXPECT_FAILS(load_into(path_, with("bias", Tensor::empty(DType::kF32, {8}))), Code::kMismatch, "run",
               "model.bias", "[7]", "[8]");
  EXPECT_FAILS(load_into(path_, with("bias", Tensor::empty(DType::kI32, {7}))), Code::kMismatch, "f32",
               "i32");
  EXPECT_FAILS(load_into(path_, Map()), Code::kInvalidArgument, "run", "no tensors to fill");
  EXPECT_FAILS(load_into(path_, with("new", Tensor::empty(DType::kF32, {7}))), Code::kNotFound, "run",
               "model.new");
  EXPECT_FAILS(load_into(path_, with("bias", Tensor::share(nullptr, &one, DType::kF32, {7}, {{0}}))),
               Code::kInvalidArgument, "share memory");
  EXPECT_FAILS(load_into(path_, with("bias", Tensor::borrow(untouched.values<const float>().first(7), {7}))),
               Code::kInvalidArgument, "read-only");
  EXPECT_EQ(blank["model"]["embed"], Value(untouched));

  blank["model"]["bias"] = Tensor::empty(DType::kF32, {14}).slice({{{}, {}, -2}});
  load_into(path_, blank);
  EXPECT_EQ(blank["model"], state_);
}

TEST_F(Loading, ReadIntoFindsJoinedNamesAndTakesSlices) {
  save(path_, Map{{"model", state_}}, {.format = "safetensors"});
  const Value blank = Map{{"model", blank_like(state_)}};
  load_into(path_, blank);
  EXPECT_EQ(blank["model"], state_);
  const Tensor rows = Tensor::empty(DType::kF32, {2, 1003});
  open(path_).read_into("model.embed", rows, {{70, 72}});
  EXPECT_EQ(rows, state_["embed"].as_tensor().slice({{70, 72}}));
  EXPECT_FAILS(open(path_).read_into("model.embed", rows), Code::kMismatch, "model.embed", "[2, 1003]");
}

TEST_F(Loading, AFailureOfAnyCallIsAnErrorOrHarmless) {
  const std::size_t descriptors = open_descriptors();
  save(path_, state_);
  for (int n = 0, calls = 1; n < calls; ++n) {
    calls = 0;
    try {
      const Faults faults([&](const Faults::Call&) { return calls++ == n ? EIO : 0; });
      ASSERT_TRUE(load(path_, {.mmap = n % 2 == 0}) == state_);
    } catch (const Error& error) {
      calls = n + 2;
      EXPECT_EQ(error.os_error(), EIO) << error.what();
    }
  }
  EXPECT_EQ(open_descriptors(), descriptors);
}

TEST_F(Loading, AFileThatIsNotCachedGivesTheSameValues) {
  state_["large"] = random_tensor(DType::kF32, {8000001});
  for (const Way& way : ways()) {
    for (const bool has_direct_reads : {true, false}) {
      save(path_, state_, way.options);
      const int fd = ::open(path_.c_str(), O_RDONLY);
      posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
      close(fd);
      const Faults faults([&](const Faults::Call& call) {
        return has_direct_reads || (call.flags & O_DIRECT) == 0 ? 0 : EINVAL;
      });
      EXPECT_TRUE(load(path_) == state_) << way.name;
    }
  }
}

TEST_F(Loading, OneTensorAmongManyTakesAFewSmallReads) {
  Value tree;
  for (int i = 0; i < 100000; ++i) tree["layer." + std::to_string(i)] = tensor_of<int>({i}, {1});
  save(path_, tree);
  std::size_t bytes = 0;
  const Faults faults([&](const Faults::Call& call) {
    if (call.size != nullptr) bytes += *call.size;
    return 0;
  });
  EXPECT_EQ(open(path_).read("layer.77777"), tensor_of<int>({77777}, {1}));
  EXPECT_LT(bytes, 64 << 10);
}

TEST_F(Loading, ThreadsShareOneArchive) {
  save(path_, state_);
  const Archive file = open(path_);
  std::vector<std::jthread> threads;
  for (const Entry& entry : state_.as_map()) {
    threads.emplace_back([&] {
      EXPECT_EQ(Value(file.read(entry.key)), entry.value);
      EXPECT_EQ(file.verify().tensors, 4);
    });
  }
}

}  // namespace
}  // namespace keg::test
