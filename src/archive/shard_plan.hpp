#pragma once

#include <string>
#include <vector>

#include "formats/format.hpp"

namespace keg::archive {

/// Which tensors go into which file of a model folder.
class ShardPlan {
 public:
  struct Shard {
    Value tensors = Map();
    Value metadata{};
    std::uint64_t bytes = 0;
  };

  /// Throws, without the output's name, whatever the format would refuse.
  ShardPlan(const Value& tree, const formats::Format& format, const WriteOptions& options,
            std::uint64_t most);

  [[nodiscard]] const std::vector<Shard>& shards() const { return shards_; }
  [[nodiscard]] std::uint64_t bytes() const;
  /// The JSON that lists them under these names.
  [[nodiscard]] std::string index(const std::vector<std::string>& files) const;

 private:
  std::vector<Shard> shards_;
  std::vector<std::pair<std::string, std::size_t>> homes_;  // in the tree's order
};

}  // namespace keg::archive
