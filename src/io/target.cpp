#include "io/target.hpp"

#include <ostream>

#include "core/text.hpp"
#include "io/descriptor.hpp"
#include "io/memory.hpp"

namespace keg::io {
namespace {

class DescriptorTarget final : public Target {
 public:
  DescriptorTarget(int fd, std::string name) : fd_(fd), name_(std::move(name)) {}
  void write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) override {
    write_all(fd_, bytes, name_);
  }

 private:
  int fd_;
  std::string name_;
};

class StreamTarget final : public Target {
 public:
  StreamTarget(std::ostream& stream, std::string name) : stream_(stream), name_(std::move(name)) {}
  void write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) override {
    check(stream_.write(reinterpret_cast<const char*>(bytes.data()),
                        static_cast<std::streamsize>(bytes.size())));
  }
  void commit() override { check(stream_.flush()); }

 private:
  void check(const std::ostream& stream) const {
    if (stream.fail())
      fail(Code::kIo, "{}: cannot write: the stream is not open, or has failed", printable(name_));
  }

  std::ostream& stream_;
  std::string name_;
};

// Writes beside the caller's buffer, whose old bytes the tensors being saved may be views of.
class BufferTarget final : public Target {
 public:
  explicit BufferTarget(std::vector<std::byte>& buffer) : buffer_(buffer) {}
  std::span<std::byte> reserve(std::uint64_t size) override {
    grow(size);
    bytes_.resize(size);
    return bytes_;
  }
  void write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) override {
    // Each move to a larger buffer costs a copy, while a large one takes memory only where it is written.
    const std::size_t size = bytes_.size() + bytes.size();
    if (size > bytes_.capacity() && size >= 1 << 20) grow(4 * size);
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  }
  void commit() override { buffer_.swap(bytes_); }

 private:
  void grow(std::size_t capacity) {
    std::vector<std::byte> larger;
    larger.reserve(capacity);
    prefer_huge_pages({larger.data(), capacity});
    larger.assign(bytes_.begin(), bytes_.end());
    bytes_.swap(larger);
  }

  std::vector<std::byte>& buffer_;
  std::vector<std::byte> bytes_;
};

class SinkTarget : public Target {
 public:
  explicit SinkTarget(Sink& sink) : sink_(sink) {}
  std::span<std::byte> reserve(std::uint64_t size) override {
    const std::span<std::byte> memory = sink_.offer_memory(size);
    if (!memory.empty() && memory.size() < size) {
      fail(Code::kInvalidArgument, "the sink offered {} bytes, but {} are needed", memory.size(), size);
    }
    return memory;
  }
  void write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) override { sink_.write(bytes); }

 private:
  Sink& sink_;
};

class UploadTarget final : public SinkTarget {
 public:
  explicit UploadTarget(std::unique_ptr<Upload> upload) : SinkTarget(*upload), upload_(std::move(upload)) {}
  void commit() override { upload_->commit(); }

 private:
  std::unique_ptr<Upload> upload_;
};

}  // namespace

std::unique_ptr<Target> descriptor_target(int fd, std::string name) {
  return std::make_unique<DescriptorTarget>(fd, std::move(name));
}

std::unique_ptr<Target> stream_target(std::ostream& stream, std::string name) {
  return std::make_unique<StreamTarget>(stream, std::move(name));
}

std::unique_ptr<Target> buffer_target(std::vector<std::byte>& buffer) {
  return std::make_unique<BufferTarget>(buffer);
}

std::unique_ptr<Target> sink_target(Sink& sink) { return std::make_unique<SinkTarget>(sink); }

std::unique_ptr<Target> upload_target(std::unique_ptr<Upload> upload) {
  return std::make_unique<UploadTarget>(std::move(upload));
}

}  // namespace keg::io
