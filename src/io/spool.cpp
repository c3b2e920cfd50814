#include "io/spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <istream>

#include "core/cancel.hpp"
#include "io/descriptor.hpp"
#include "io/file.hpp"
#include "io/stash.hpp"

namespace keg::io {
namespace {

Fd duplicate(int fd, const std::string& name) {
  Fd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) fail_os(errno, name, "duplicate the descriptor");
  return copy;
}

// A regular file needs no copy.
class FileSpool final : public Spool {
 public:
  FileSpool(int fd, const std::string& name, std::uint64_t start, std::uint64_t end)
      : fd_(fd), start_(start), rest_(file_reader(name, duplicate(fd, name), start, end - start)) {}

  bool take_until(std::uint64_t size) override {
    taken_ = std::max(taken_, std::min(size, rest_->size()));
    return taken_ >= size;
  }
  void read(std::uint64_t offset, std::span<std::byte> out) override { rest_->read(offset, out); }
  ReaderPtr finish() override {
    if (::lseek(fd_, start_ + taken_, SEEK_SET) < 0) fail_os(errno, rest_->name(), "seek");
    return file_reader(rest_->name(), duplicate(fd_, rest_->name()), start_, taken_);
  }

 private:
  int fd_;
  std::uint64_t start_;
  ReaderPtr rest_;
  std::uint64_t taken_ = 0;
};

class CopyingSpool final : public Spool {
 public:
  CopyingSpool(std::string name, ReadSome read_some)
      : stash_(std::move(name)), read_some_(std::move(read_some)) {}

  bool take_until(std::uint64_t size) override {
    while (stash_.size() < size) {
      check_cancelled();
      piece_.resize(std::min(size - stash_.size(), kPieceBytes));
      const auto got = std::span(piece_).first(read_some_(piece_));
      if (got.empty()) return false;
      stash_.append(got);
    }
    return true;
  }
  void read(std::uint64_t offset, std::span<std::byte> out) override { stash_.read(offset, out); }
  ReaderPtr finish() override { return stash_.finish(); }

 private:
  static constexpr std::uint64_t kPieceBytes = 256 << 10;

  Stash stash_;
  ReadSome read_some_;
  std::vector<std::byte> piece_;
};

}  // namespace

std::unique_ptr<Spool> descriptor_spool(int fd, const std::string& name) {
  struct stat status{};
  if (uninterrupted([&] { return system().fstatat(fd, "", &status, AT_EMPTY_PATH); }) != 0) {
    fail_os(errno, name, "read");
  }
  if (const off_t start = S_ISREG(status.st_mode) ? ::lseek(fd, 0, SEEK_CUR) : -1; start >= 0) {
    return std::make_unique<FileSpool>(fd, name, start, std::max(start, status.st_size));
  }
  return std::make_unique<CopyingSpool>(
      name, [fd, name](std::span<std::byte> out) { return read_some(fd, out, name); });
}

ReadSome stream_reading(std::istream& stream, const std::string& name) {
  if (stream.fail()) fail(Code::kIo, "{}: the stream is not open, or has failed", printable(name));
  // The stream's buffer is asked, since the stream itself would count the end of the input as a failure.
  return [&stream](std::span<std::byte> out) -> std::size_t {
    return stream.rdbuf()->sgetn(reinterpret_cast<char*>(out.data()),
                                 static_cast<std::streamsize>(out.size()));
  };
}

std::unique_ptr<Spool> stream_spool(std::istream& stream, const std::string& name) {
  return std::make_unique<CopyingSpool>(name, stream_reading(stream, name));
}

}  // namespace keg::io
