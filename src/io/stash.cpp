#include "io/stash.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "io/descriptor.hpp"
#include "io/file.hpp"

namespace keg::io {

void Stash::append(std::span<const std::byte> bytes) {
  if (!file_ && size_ + bytes.size() > most_in_memory_) spill();
  if (file_) {
    write_all(file_.get(), bytes, file_name_);
  } else {
    memory_.insert(memory_.end(), bytes.begin(), bytes.end());
  }
  size_ += bytes.size();
}

void Stash::read(std::uint64_t offset, std::span<std::byte> out) const {
  if (!file_) {
    std::memcpy(out.data(), memory_.data() + offset, out.size());
  } else if (read_at(file_.get(), offset, out, file_name_) != out.size()) {
    fail_os(EIO, file_name_, "read it back");
  }
}

ReaderPtr Stash::finish() {
  if (file_) return file_reader(name_, std::move(file_), 0, size_);
  const auto bytes = std::make_shared<std::vector<std::byte>>(std::move(memory_));
  return memory_reader(name_, {bytes->data(), bytes, false}, size_);
}

void Stash::spill() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string folder = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  file_name_ = fmt::format("{} (its temporary copy in {}; TMPDIR chooses the folder)", name_, folder);
  std::string path = folder + "/keg-XXXXXX";
  file_ = Fd(::mkostemp(path.data(), O_CLOEXEC));
  if (!file_) fail_os(errno, file_name_, "create it");
  ::unlink(path.c_str());
  write_all(file_.get(), memory_, file_name_);
  memory_ = std::vector<std::byte>();
}

}  // namespace keg::io
