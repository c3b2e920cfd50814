#pragma once

#include <deque>
#include <memory>
#include <string>

#include "io/fork.hpp"
#include "io/reader.hpp"
#include "io/system.hpp"

namespace keg::io {

/// Opens any number of files in one folder, and holds a bounded number of descriptors. The first files stay
/// open. The others are opened again when they are read, and must then be the same files, unchanged.
class FileSet : public std::enable_shared_from_this<FileSet> {
 public:
  /// Of the folder that holds `member`.
  explicit FileSet(std::string member);

  /// Null if there is no such file.
  ReaderPtr open(const std::string& name);

 private:
  class Reopened;
  ReaderPtr try_open(const std::string& name) const;
  void keep_for_a_while(ReaderPtr file);

  std::string member_;
  Fd folder_;
  Mutex mutex_;
  std::uint64_t places_left_;
  std::deque<ReaderPtr> recent_;
};

}  // namespace keg::io
