#include "io/direct.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <mutex>
#include <random>

#include "core/bytes.hpp"
#include "core/sizes.hpp"

namespace keg::io {
namespace {

constexpr int kSamples = 32;
// Reading a header, or an index, may have brought in one or two.
constexpr int kPagesOfCompany = 3;
constexpr std::uint64_t kMostPagesAhead = 1024;

// A page that is not mapped counts as cached, which is the safe guess.
bool mincore_says(const Fd& file, std::uint64_t offset) {
  const std::uint64_t page = ::getpagesize();
  void* mapping = system().mmap(file.get(), offset / page * page, page, PROT_READ, MAP_PRIVATE);
  if (mapping == MAP_FAILED) return true;
  unsigned char state = 1;
  ::mincore(mapping, 1, &state);
  ::munmap(mapping, page);
  return (state & 1) != 0;
}

// From a disk, on behalf of this thread.
long blocks_read() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_inblock;
}

}  // namespace

bool DirectReads::is_cached(std::uint64_t offset) const {
  if (asks_mincore_) return mincore_says(file_, offset);
  // Newer kernels start to read the page, and a fast disk may deliver it before they look again.
  const long before = blocks_read();
  char byte = 0;
  const iovec one{&byte, 1};
  if (::preadv2(probe_.get(), &one, 1, static_cast<off_t>(offset), RWF_NOWAIT) < 0) return errno != EAGAIN;
  return blocks_read() == before;
}

void DirectReads::leave_page(std::uint64_t offset) const {
  ::posix_fadvise(file_.get(), static_cast<off_t>(offset), 1, POSIX_FADV_WILLNEED);
}

bool DirectReads::begin(std::uint64_t offset, std::uint64_t size) {
  const std::lock_guard lock(mutex_);
  if (!is_prepared_) {
    // For a file that the user may not write, mincore says that every page is cached, even one past its end.
    asks_mincore_ = !mincore_says(file_, std::uint64_t{1} << 50);
    if (!asks_mincore_) probe_ = file_.reopen(O_RDONLY);
    if (probe_) ::posix_fadvise(probe_.get(), 0, 0, POSIX_FADV_RANDOM);
    is_prepared_ = true;
  }
  // Asking without mincore may bring the page in. So each reader asks for others, and not for the even ones,
  // which readers leave.
  const std::uint64_t page = sizes().page;
  const std::uint64_t part = size / kSamples;
  std::minstd_rand random(asks_mincore_ ? 1 : std::random_device()());
  int cached = 0;
  for (int i = 0; i < kSamples; ++i)
    cached += is_cached(((offset + part * i + random() % part) / page | 1) * page) ? 1 : 0;
  if (2 * cached >= kSamples) return false;

  if (!direct_) direct_ = file_.reopen(O_RDONLY | O_DIRECT);
  is_on_ = static_cast<bool>(direct_);
  end_ = offset + size;
  pages_found_ = 0;
  const long before = blocks_read();
  leave_page(((offset + std::random_device()() % size) / page | 1) * page);
  is_counted_ = blocks_read() != before;
  return true;
}

bool DirectReads::was_read(std::uint64_t offset, std::uint64_t size) {
  const std::uint64_t step = sizes().task;
  const std::uint64_t at = round_up(offset, step);
  if (at >= offset + size) return false;
  const long before = blocks_read();
  if (!is_cached(at)) {
    // If this starts no read, another reader's is on its way. Readers in step would never see it arrive.
    leave_page(at);
    if (blocks_read() != before) is_counted_ = true;
    if (blocks_read() != before || !is_counted_) return false;
  }
  if (++pages_found_ >= kPagesOfCompany && is_on_.exchange(false)) {
    const std::uint64_t end = std::min<std::uint64_t>(end_, at + kMostPagesAhead * step);
    for (std::uint64_t ahead = at; ahead < end; ahead += step) leave_page(ahead);
  }
  return true;
}

const std::byte* DirectReads::read(std::uint64_t offset, std::uint64_t size, Buffer& buffer) {
  if (!is_on_ || was_read(offset, size)) return nullptr;
  const std::uint64_t skipped = offset % kAlignment;
  const std::span<std::byte> pages = buffer.get(round_up(skipped + size, kAlignment));
  const ssize_t got = uninterrupted(
      [&] { return system().pread(direct_.get(), pages.data(), pages.size(), offset - skipped); });
  if (got >= static_cast<ssize_t>(skipped + size)) return pages.data() + skipped;
  // The ordinary read meets a real fault again, and reports it.
  is_on_ = false;
  return nullptr;
}

}  // namespace keg::io
