#pragma once

#include <map>
#include <mutex>

#include "io/reader.hpp"
#include "io/stash.hpp"

namespace keg::io {

/// What the staging readers of one call share, so that one bound on memory holds for them all.
struct Stage {
  explicit Stage(std::string name) : stash(std::move(name)) {}

  std::mutex mutex;
  Stash stash;
  /// Set between the passes: all that will be read has been read before.
  bool is_again = false;
};

/// Lets a remote input be read twice, and fetched once.
class StagingReader final : public Reader {
 public:
  StagingReader(ReaderPtr remote, std::shared_ptr<Stage> stage)
      : Reader(remote->name(), remote->size()), remote_(std::move(remote)), stage_(std::move(stage)) {}

  bool is_remote() const override { return !stage_->is_again; }
  bool is_far() const override { return is_remote() && remote_->is_far(); }
  Access access(std::uint64_t offset, std::uint64_t size) const override {
    return stage_->is_again ? Access::kExact : remote_->access(offset, size);
  }

 private:
  struct Extent {
    std::uint64_t begin;
    std::uint64_t stashed_at;
  };
  // How many of `size` bytes from `offset` on are all stashed or all not, and where in the first case.
  [[nodiscard]] std::pair<std::uint64_t, std::optional<std::uint64_t>> run_at(std::uint64_t offset,
                                                                              std::uint64_t size) const;
  void keep(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void serve(std::uint64_t offset, std::span<std::byte> out, bool verify) const;
  void fill(std::uint64_t offset, std::span<std::byte> out) const override { serve(offset, out, true); }
  void fill_unchecked(std::uint64_t offset, std::span<std::byte> out) const override {
    serve(offset, out, false);
  }

  ReaderPtr remote_;
  std::shared_ptr<Stage> stage_;
  mutable std::map<std::uint64_t, Extent> extents_;  // by their ends; no two overlap
};

}  // namespace keg::io
