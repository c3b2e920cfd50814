#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeg/value.hpp"

namespace keg::test {

/// A new folder that is removed, with its contents, at the end of the scope.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  /// The names in it, sorted.
  [[nodiscard]] std::vector<std::string> names() const;

 private:
  std::filesystem::path path_;
};

/// A file under tests/golden/.
std::filesystem::path golden(std::string_view name);

/// Throws if the file is missing.
Bytes read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes);
void write_file(const std::filesystem::path& path, std::string_view text);

/// Spaces are skipped.
Bytes from_hex(std::string_view hex);
std::string to_hex(std::span<const std::byte> bytes);

}  // namespace keg::test
