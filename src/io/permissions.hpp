#pragma once

#include <string>
#include <utility>
#include <vector>

#include "io/system.hpp"

namespace keg::io {

/// All that a file has beside its contents, for the one that replaces it.
class Permissions {
 public:
  /// Throws if the file could not be opened for writing, or its ACL cannot be read.
  Permissions(std::string path, const struct stat& status);

  /// Nobody can then read `file` who could not read the old one. Where its group cannot be set, fewer can.
  void give_to(const Fd& file) const;

 private:
  std::string path_;
  struct stat status_;
  std::vector<std::pair<std::string, std::string>> attributes_;  // the ACL among them
};

}  // namespace keg::io
