#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>

#include "tensorkeg/error.hpp"
#include "tensorkeg/io.hpp"
#include "tensorkeg/options.hpp"

#pragma GCC visibility push(default)
/// TFRS records one at a time, on a pipe, socket or stream that stays open. For a whole file, use `load` and
/// `save`.
namespace keg::tfrs {

/// The rest of a record's META is in the tensor's attributes, as after `load`.
struct Record {
  Tensor tensor;
  std::optional<std::string> name{};
};

struct ReaderOptions {
  /// Nothing in a record says whether a META follows its data, so after one that has none, `next` waits for
  /// the next record or the end. False is for a peer that sends no META: `next` returns as soon as it has the
  /// data, and a META is an error.
  bool wait_for_meta = true;
  /// The most data in one record. Checked before allocating.
  std::uint64_t max_bytes = std::uint64_t{64} << 30;
  /// Check the checksum of each record that has one.
  bool verify = true;
  /// They bound each META.
  Limits limits{};
  /// Asked between reads, and ten times a second while waiting for a descriptor.
  CancelCallback cancelled{};
};

/// Ownership: the descriptor or stream stays the caller's, and must outlive the Reader. Waiting for a META
///            takes four bytes of the next record, so use one Reader for all of them.
/// Threads:   one at a time.
class Reader {
 public:
  /// `name` stands for the input in messages.
  explicit Reader(Descriptor input, ReaderOptions options = {}, std::string name = "<descriptor>");
  explicit Reader(std::istream& input, ReaderOptions options = {}, std::string name = "<stream>");
  Reader(Reader&& other) noexcept;
  Reader& operator=(Reader&& other) noexcept;
  ~Reader();

  /// The next record, in new memory. Empty if the input ends between records.
  ///
  /// Throws: Error. A record whose checksum fails or whose META is invalid is skipped. After any other
  ///         failure in mid-record, each call fails.
  [[nodiscard]] std::optional<Record> next();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Ownership: the descriptor or stream stays the caller's, and must outlive the Writer.
/// Threads:   one at a time.
class Writer {
 public:
  /// Of the options, `checksum`, `metadata`, `limits` and the callbacks apply, to each record.
  explicit Writer(Descriptor output, WriteOptions options = {}, std::string name = "<descriptor>");
  explicit Writer(std::ostream& output, WriteOptions options = {}, std::string name = "<stream>");
  Writer(Writer&& other) noexcept;
  Writer& operator=(Writer&& other) noexcept;
  ~Writer();

  /// Writes one record, and flushes it. It has a META if it has a name, metadata or `requires_grad`.
  ///
  /// Throws: Error. What TFRS cannot hold is refused before a byte is written. After any other failure, each
  ///         call fails.
  void write(const Tensor& tensor, const std::optional<std::string>& name = {});

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace keg::tfrs
#pragma GCC visibility pop
