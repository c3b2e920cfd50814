#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/file.hpp"
#include "io/file_set.hpp"
#include "io/target.hpp"
#include "tensorkeg/limits.hpp"
#include "tensorkeg/store.hpp"

// How the layers above reach a Location. A local file skips the Store's interface, so that it can be mapped,
// read directly and written by several threads.
namespace keg::store {

/// A file or a pipe. If it is neither, it is a folder or, in a store that is not local, nothing.
io::AtPath look(const Location& location);
/// Null if there is no file.
io::ReaderPtr try_open(const Location& location);
/// All of a small file.
std::string text_of(const io::Reader& file, const Limits& limits);
bool exists(const Location& location);
/// In a store, whether it is no object, and so may be a folder that can be listed.
bool is_folder(const Location& location);
[[noreturn]] void fail_missing(const Location& location);

/// Whether its store is one in which asking for a name is surer than listing.
bool is_on_site(const Location& location);
/// Sorted by name.
std::vector<Store::Entry> list(const Location& folder);
void remove(const Location& location);
/// Makes the removals from a folder survive a power cut.
void sync_folder(const Location& folder);
/// For clearing up: a failure is not reported.
void try_remove(const Location& location);
/// A local file is open to nobody who cannot use all of `origins`.
std::unique_ptr<io::Target> create(const Location& location, const UploadOptions& options,
                                   std::vector<io::Audience> origins);

/// A store in which the upload of a process that died stays, unseen, until it is aborted.
class KeepsUploads {
 public:
  virtual ~KeepsUploads() = default;
  /// Aborts those into `folder` whose names are chosen.
  virtual void abort_uploads(const std::string& folder,
                             const std::function<bool(std::string_view)>& chosen) = 0;
};

/// The file that a save would take the place of.
struct Occupant {
  std::optional<io::FileId> id;
  std::uint64_t size;
  std::function<io::ReaderPtr()> open;
};
std::optional<Occupant> occupant_of(const Location& location);

/// The same file, whatever becomes of the current folder.
Location anchored(const Location& location);

/// Opens the files that lie beside one, with a bounded number of descriptors. Threads may share it.
class Siblings {
 public:
  explicit Siblings(Location member);

  [[nodiscard]] const Location& member() const { return member_; }
  /// Null if there is no such file.
  [[nodiscard]] io::ReaderPtr open(const std::string& name) const;

 private:
  Location member_;
  std::shared_ptr<io::FileSet> local_;
};

}  // namespace keg::store
