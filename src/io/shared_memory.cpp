#include "io/shared_memory.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <atomic>

#include "core/text.hpp"

namespace keg::io {
namespace {

// A process may have 65,530 mappings by default, and malloc fails when they are used up.
constexpr int kMostSegments = 16384;
std::atomic<int> live_segments{0};

// The kernel would try for any size, and kill some process on the way.
bool could_fit(std::uint64_t size) {
  struct sysinfo machine{};
  return ::sysinfo(&machine) != 0 || size / machine.mem_unit < machine.totalram + machine.totalswap;
}

}  // namespace

SharedMemory::SharedMemory(std::uint64_t size, Fd& fd, std::string_view name) {
  const std::string action = fmt::format("get {} bytes of shared memory", size);
  if (!could_fit(size)) fail_os(ENOMEM, name, action);
  fd = Fd(::memfd_create("tensorkeg", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd || uninterrupted([&] { return system().fallocate(fd.get(), 0, static_cast<off_t>(size)); }) != 0 ||
      ::fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    fail_os(errno, name, action);
  }
  map(fd, size, name);
}

SharedMemory::SharedMemory(const Fd& fd, std::string_view name) {
  const int seals = ::fcntl(fd.get(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
      system().fstatat(fd.get(), "", &status, AT_EMPTY_PATH) != 0 ||
      status.st_blocks * 512 < status.st_size) {
    fail(Code::kCorrupt, "{}: the peer passed a descriptor that is not sealed shared memory",
         printable(name));
  }
  map(fd, status.st_size, name);
}

void SharedMemory::map(const Fd& fd, std::uint64_t size, std::string_view name) {
  void* memory = system().mmap(fd.get(), 0, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE);
  if (memory == MAP_FAILED) fail_os(errno, name, fmt::format("map {} bytes of shared memory", size));
  bytes_ = {static_cast<std::byte*>(memory), size};
  ++live_segments;
}

SharedMemory::~SharedMemory() {
  ::munmap(bytes_.data(), bytes_.size());
  --live_segments;
}

bool SharedMemory::are_scarce() { return live_segments > kMostSegments; }

void wait_while(const std::uint32_t& word, std::uint32_t value, std::chrono::milliseconds most) {
  const timespec time{most.count() / 1000, most.count() % 1000 * 1'000'000};
  ::syscall(SYS_futex, &word, FUTEX_WAIT, value, &time);
}

void wake(const std::uint32_t& word) { ::syscall(SYS_futex, &word, FUTEX_WAKE, 1); }

int process_id() { return ::getpid(); }

}  // namespace keg::io
