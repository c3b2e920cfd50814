#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "formats/keg/framing.hpp"

namespace keg::formats::native {

/// An index whose pages are read and checked when first needed. For one thread at a time.
class Pages {
 public:
  Pages(const io::Reader& reader, const Locator& locator);

  [[nodiscard]] std::uint32_t size() const { return size_; }

  /// The range must lie in the index. The bytes stay valid as long as this does.
  const std::byte* get(std::uint64_t offset, std::uint64_t size) {
    if (missing_ != 0) load(offset, size);
    return bytes_.get() + offset;
  }

 private:
  void load(std::uint64_t offset, std::uint64_t size);
  void check(std::uint64_t page) const;

  const io::Reader& reader_;
  std::uint64_t offset_;
  std::uint32_t size_;
  std::unique_ptr<std::byte[]> bytes_;  // the index and its table; only what is read takes memory
  std::vector<bool> loaded_;
  std::uint64_t missing_ = 0;
};

}  // namespace keg::formats::native
