#include "io/shared_memory.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "core/once.hpp"
#include "core/text.hpp"

namespace keg::io {
namespace {

// A process may have 65,530 mappings by default, and malloc fails when they are used up. A segment takes two.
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

SharedMemory::SharedMemory(const Fd& fd, std::string_view name) : SharedMemory() {
  const int seals = ::fcntl(fd.get(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
      system().fstatat(fd.get(), "", &status, AT_EMPTY_PATH) != 0 ||
      status.st_blocks * 512 < status.st_size) {
    fail(Code::kCorrupt, "{}: the peer passed a descriptor that is not sealed shared memory",
         printable(name));
  }
  map(fd, status.st_size, name);
  void* view = system().mmap(fd.get(), 0, bytes_.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE);
  if (view == MAP_FAILED) fail_os(errno, name, fmt::format("map {} bytes of shared memory", bytes_.size()));
  private_view_ = view;
}

void SharedMemory::map(const Fd& fd, std::uint64_t size, std::string_view name) {
  void* memory = system().mmap(fd.get(), 0, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE);
  if (memory == MAP_FAILED) fail_os(errno, name, fmt::format("map {} bytes of shared memory", size));
  bytes_ = {static_cast<std::byte*>(memory), size};
  ++live_segments;
}

SharedMemory::~SharedMemory() {
  if (bytes_.empty()) return;
  ::munmap(bytes_.data(), bytes_.size());
  if (private_view_ != nullptr) ::munmap(private_view_, bytes_.size());
  --live_segments;
}

bool SharedMemory::are_scarce() { return live_segments > kMostSegments; }

struct Held::Registry {
  // The private view shows the same pages until they are written, and takes the shared one's place in one
  // step.
  void before_fork() {
    mutex.lock();
    for (SharedMemory* memory : held) {
      const std::span<std::byte> bytes = memory->bytes_;
      if (memory->private_view_ == nullptr) continue;
      if (::mremap(memory->private_view_, bytes.size(), bytes.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                   bytes.data()) != MAP_FAILED) {
        memory->private_view_ = nullptr;
      }
    }
    held.clear();
  }

  std::mutex mutex;
  std::unordered_set<SharedMemory*> held;
};

Held::Registry& Held::registry() {
  return *once([] {
    auto* made = new Registry;
    const auto after_fork = [] { registry().mutex.unlock(); };
    ::pthread_atfork([] { registry().before_fork(); }, after_fork, after_fork);
    return made;
  });
}

Held::Held(std::shared_ptr<SharedMemory> memory) : memory_(std::move(memory)) {
  const std::lock_guard lock(registry().mutex);
  registry().held.insert(memory_.get());
}

Held::~Held() {
  if (!is_released_) static_cast<void>(release());
}

bool Held::release() {
  const std::lock_guard lock(registry().mutex);
  is_released_ = true;
  return registry().held.erase(memory_.get()) != 0;
}

}  // namespace keg::io
