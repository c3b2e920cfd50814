#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/text.hpp"
#include "tensorkeg/io.hpp"

namespace keg::io {

class Buffer;

/// All of a reader's bytes, in memory that `owner` keeps alive.
struct Mapping {
  std::byte* data = nullptr;
  std::shared_ptr<const void> owner{};
  bool writable = false;
};

/// The device and inode of a file.
using FileId = std::pair<std::uint64_t, std::uint64_t>;

/// Who beside its owner may use a file.
struct Audience {
  std::uint32_t mode;
  std::uint32_t group;
  std::string acl;  ///< Empty if it has none.

  friend bool operator==(const Audience&, const Audience&) = default;
};

/// Bytes that can be read at any offset, by any number of threads.
class Reader {
 public:
  /// The best way to read a lot.
  enum class Access {
    kPieces,    ///< Small reads are cheap.
    kUncached,  ///< Several `read_uncached` at once.
    kLarge,     ///< Each request is slow, whatever its size.
    kExact,     ///< Small reads are cheap, but none may take in bytes that are not wanted.
  };

  Reader(std::string name, std::uint64_t size) : name_(std::move(name)), size_(size) {}
  virtual ~Reader() = default;

  /// The path as it was given, or what stands for one. Not yet fit for a message.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Throws kTruncated, with the expected and the actual size, unless the range lies in the input.
  void expect(std::uint64_t offset, std::uint64_t size, std::string_view what = "the data") const;
  /// Each checks the range first.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Without `verify`, a reader that checks its bytes by itself may leave that out.
  void read(std::uint64_t offset, std::span<std::byte> out, bool verify) const;
  [[nodiscard]] std::vector<std::byte> read(std::uint64_t offset, std::uint64_t size) const;

  /// Throws an Error whose message starts with the name.
  template <class... Args>
  [[noreturn]] void fail(Code code, fmt::format_string<Args...> format, Args&&... args) const {
    fail_with(code, format, fmt::make_format_args(args...));
  }

  /// The bytes, if they are in memory already.
  [[nodiscard]] virtual const std::byte* memory() const { return nullptr; }
  /// A private mapping of a range, with `data` at its start. Null if there can be none.
  [[nodiscard]] virtual Mapping map(std::uint64_t /*offset*/, std::uint64_t /*size*/) const { return {}; }
  /// Set for a local file that was opened by its path.
  [[nodiscard]] virtual std::optional<FileId> file_id() const { return {}; }
  /// For such a file, a digest of its inode, size and modification time when it was opened. For an object in
  /// a store, of its size and version. Otherwise 0.
  [[nodiscard]] virtual std::uint64_t stamp() const { return 0; }
  /// Throws if such a file has been written to since then.
  virtual void expect_unchanged() const {}
  /// Whether its bytes come from a Source, so that a second read is slow and may fail or differ.
  [[nodiscard]] virtual bool is_remote() const { return false; }
  /// Whether it is remote, and has to have many reads in flight to be fast.
  [[nodiscard]] virtual bool is_far() const { return false; }
  /// Who may use the file that its bytes come from, if there is one.
  [[nodiscard]] virtual std::optional<Audience> audience() const { return {}; }
  [[nodiscard]] virtual Access access(std::uint64_t /*offset*/, std::uint64_t /*size*/) const {
    return Access::kPieces;
  }
  /// Reads a range into `buffer`, past the page cache. Null if `read` should be used after all.
  [[nodiscard]] virtual const std::byte* read_uncached(std::uint64_t /*offset*/, std::uint64_t /*size*/,
                                                       Buffer& /*buffer*/) const {
    return nullptr;
  }

 private:
  /// The range is not empty, and lies in the input.
  virtual void fill(std::uint64_t offset, std::span<std::byte> out) const = 0;
  virtual void fill_unchecked(std::uint64_t offset, std::span<std::byte> out) const { fill(offset, out); }
  [[noreturn]] void fail_with(Code code, fmt::string_view format, fmt::format_args args) const;

  std::string name_;
  std::uint64_t size_;
};

/// A digest of a digest and one more number.
constexpr std::uint64_t stamp_with(std::uint64_t stamp, std::uint64_t number) {
  stamp = (stamp ^ number) * 0xd6e8feb86659fd93 + 1;
  return stamp ^ stamp >> 32;
}

using ReaderPtr = std::shared_ptr<const Reader>;

ReaderPtr memory_reader(std::string name, Mapping bytes, std::uint64_t size);
ReaderPtr source_reader(std::string name, std::shared_ptr<Source> source);

/// Throws because a file or object is no longer the one that was opened.
[[noreturn]] void fail_replaced(std::string_view name);

/// Bytes that were fetched in a few large requests. While it lives, they answer this thread's small reads.
class Prefetched {
 public:
  Prefetched();
  Prefetched(const Prefetched&) = delete;
  Prefetched& operator=(const Prefetched&) = delete;
  ~Prefetched();

  void fetch(const Reader& reader, std::uint64_t offset, std::uint64_t size);

 private:
  friend Reader;
  struct Extent;
  std::vector<Extent> extents_;
  const Prefetched* outer_;
};

}  // namespace keg::io
