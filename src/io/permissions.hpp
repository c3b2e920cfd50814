#pragma once

#include <string>
#include <utility>
#include <vector>

#include "io/reader.hpp"
#include "io/system.hpp"

namespace keg::io {

/// All that a file has beside its contents, for the one that replaces it.
class Permissions {
 public:
  /// Throws if the file could not be opened for writing, or its ACL cannot be read.
  Permissions(std::string path, const struct stat& status);

  /// Nobody can then read `file` who could not read the old one. Where its group cannot be set, fewer can.
  /// Its mode gets no bits but those of `most`.
  void give_to(const Fd& file, mode_t most) const;

 private:
  std::string path_;
  struct stat status_;
  std::vector<std::pair<std::string, std::string>> attributes_;  // the ACL among them
};

Audience audience_of(const Fd& file, const std::string& name);

/// The widest mode that a file made from these can have, whatever its group.
mode_t widest_mode(std::span<const Audience> origins);
/// Takes from `file` what would let anyone use it who cannot use all of `origins`.
void narrow(const Fd& file, std::span<const Audience> origins, const std::string& name);

}  // namespace keg::io
