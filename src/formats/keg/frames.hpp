#pragma once

#include <span>
#include <vector>

#include "core/tree.hpp"
#include "engine/coded.hpp"
#include "formats/keg/encode.hpp"

namespace keg::formats::native {

/// Writes a .keg whose size is not known beforehand: frames of tensor data, then one with the index.
class FrameWriter {
 public:
  /// Both must outlive it. For a message, which must be coded, the target gets nothing but the chunks.
  FrameWriter(io::Target& target, const WriteOptions& options, bool for_message = false);

  /// Takes note of the tensors in `value`, which lies at `path`, and returns a number for each in order. Tied
  /// ones share a number. Their bytes are read by the next `flush`.
  std::vector<std::size_t> add(const Path& path, const Value& value);
  /// The bytes of the tensors that are waiting for `flush`.
  [[nodiscard]] std::uint64_t waiting_bytes() const { return waiting_bytes_; }
  /// Copies those added since the last such call, so that their owner may change them.
  void copy_waiting();
  void flush();
  /// The base's tensors that any added so far are changes to, by their joined names.
  [[nodiscard]] Map needed_base() const;

  /// `number_of` gives, for each tensor of the tree in order, the number that `add` returned.
  void finish(const Value& tree, const std::function<std::size_t(const Tensor&)>& number_of);
  /// The same for a message. Returns what goes in front of the chunks.
  engine::Layout finish_message(const Value& tree,
                                const std::function<std::size_t(const Tensor&)>& number_of);

 private:
  void write_plain(std::span<Stored> stored);
  void write_coded(std::span<Stored> stored);

  io::Target& target_;
  const WriteOptions& options_;
  engine::Control control_;
  TensorsByName base_;
  bool for_message_;
  std::uint64_t offset_ = 0;
  std::uint64_t data_bytes_ = 0;

  std::vector<Stored> stored_;
  std::vector<std::uint32_t> checksums_;      // of plain tensors, one after another
  std::vector<std::size_t> checksum_counts_;  // for each of them

  std::vector<engine::Coded> waiting_;
  std::size_t copied_ = 0;
  std::uint64_t waiting_bytes_ = 0;
};

}  // namespace keg::formats::native
