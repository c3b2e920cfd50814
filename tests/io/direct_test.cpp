// Which reads go past the page cache.
#include "io/direct.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "support/sizes.hpp"
#include "support/values.hpp"

namespace keg::test {
namespace {

class ColdFile : public testing::TestWithParam<bool> {
 protected:
  static constexpr std::uint64_t kStep = 1 << 20;
  static constexpr std::uint64_t kSize = 16 * kStep;

  void SetUp() override {
    // In the build folder, since that for temporary files may be in memory.
    char name[] = "cold-XXXXXX";
    file_ = io::Fd(::mkstemp(name));
    ::unlink(name);
    ASSERT_EQ(::write(file_.get(), bytes_.data(), kSize), kSize);
    ::fchmod(file_.get(), 0444);
    ::fsync(file_.get());
    evict();
    // Only root can become another user. For any other, both runs are the owner's.
    if (GetParam() && ::geteuid() == 0) is_other_ = ::seteuid(65534) == 0;
  }
  void TearDown() override { EXPECT_EQ(is_other_ ? ::seteuid(0) : 0, 0); }

  void evict() const { ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_DONTNEED); }
  // The pages that a reader leaves are read in the background. This waits for those that are on their way.
  void settle(std::uint64_t first, std::uint64_t end) const {
    const io::Fd exact = file_.reopen(O_RDONLY | O_DIRECT);
    io::Buffer buffer;
    for (std::uint64_t step = first; step < end; ++step)
      ASSERT_GT(::pread(exact.get(), buffer.get(kStep).data(), kStep, step * kStep), 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }

  // How many of these steps were read directly.
  int read(io::DirectReads& reads, std::uint64_t first, std::uint64_t end) {
    int direct = 0;
    io::Buffer buffer;
    for (std::uint64_t step = first; step < end; ++step) {
      const std::uint64_t at = step * kStep + 7;
      const std::uint64_t size = std::min(kStep, kSize - at);
      const std::byte* bytes = reads.read(at, size, buffer);
      if (bytes == nullptr) continue;
      ++direct;
      EXPECT_TRUE(std::equal(bytes, bytes + size, bytes_.data() + at));
    }
    settle(first, end);
    return direct;
  }

  // The kernel may drop cached pages at any time, and some hosts have it do so. Such a run is repeated.
  void expect_from_cold(const std::vector<int>& wanted, const std::function<std::vector<int>()>& run) {
    std::vector<int> found;
    for (int attempt = 0; attempt < 4 && found != wanted; ++attempt, evict()) found = run();
    EXPECT_EQ(found, wanted);
  }

  const WithSizes sizes_{{.page = sizes().page, .task = kStep}};
  Tensor bytes_ = random_tensor(DType::kU8, {kSize});
  io::Fd file_;
  bool is_other_ = false;
};

TEST_P(ColdFile, IsReadDirectlyOnceAndThenThroughTheCache) {
  for (int turn = 0; turn < 2; ++turn) {
    expect_from_cold({1, 16, 1}, [&]() -> std::vector<int> {
      io::DirectReads first(file_);
      io::DirectReads second(file_);
      return {first.begin(0, kSize), read(first, 0, 16), !second.begin(0, kSize) || read(second, 0, 16) <= 1};
    });
  }
}

TEST_P(ColdFile, IsNotReadDirectlyOnceItIsCached) {
  expect_from_cold({1, 0}, [&]() -> std::vector<int> {
    return {::pread(file_.get(), Bytes(kSize).data(), kSize, 0) == kSize,
            io::DirectReads(file_).begin(0, kSize)};
  });
}

TEST_P(ColdFile, ItsFirstReaderTurnsToTheCacheWhenAnotherComes) {
  expect_from_cold({1, 5, 1, 0, 0}, [&]() -> std::vector<int> {
    io::DirectReads first(file_);
    io::DirectReads second(file_);
    return {first.begin(0, kSize), read(first, 0, 5), second.begin(0, kSize), read(second, 0, 5),
            read(first, 5, 16)};
  });
}

INSTANTIATE_TEST_SUITE_P(ByItsOwnerOrAnother, ColdFile, testing::Bool());

}  // namespace
}  // namespace keg::test
