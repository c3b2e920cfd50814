#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "io/reader.hpp"
#include "io/system.hpp"
#include "tensorkeg/io.hpp"

namespace keg::io {

/// Where a save goes. Destroying one before `commit` abandons it.
class Target {
 public:
  virtual ~Target() = default;

  /// Whether threads may write at once, at any offset. If not, each write starts where the last ended.
  [[nodiscard]] virtual bool is_seekable() const { return false; }
  /// Says that the output will be exactly this long. May return memory to fill in place of all writes.
  virtual std::span<std::byte> reserve(std::uint64_t /*size*/) { return {}; }
  /// Fastest when `bytes` has the same place in a page as `offset`.
  virtual void write(std::uint64_t offset, std::span<const std::byte> bytes) = 0;
  /// Closes a new file to whoever is not in this audience. No thread may be writing.
  virtual void restrict_to(const Audience& /*origin*/) {}
  /// Before any write: lets the new file share with the one that it replaces the extents that stay the same,
  /// where the file system can.
  virtual void share_extents() {}
  virtual void commit() {}
};

/// A file that replaces `path` on commit, or with `atomic` off, is written at it front to back. It is open to
/// nobody who cannot use all of `origins`.
std::unique_ptr<Target> file_target(const std::string& path, bool atomic, bool durable,
                                    std::vector<Audience> origins = {});
/// The file that this would take the place of. Empty for a pipe, a device or a shell's redirection.
std::optional<struct stat> replaced_by_save(const std::string& path);
std::unique_ptr<Target> descriptor_target(int fd, std::string name);
std::unique_ptr<Target> stream_target(std::ostream& stream, std::string name);
std::unique_ptr<Target> buffer_target(std::vector<std::byte>& buffer);
std::unique_ptr<Target> sink_target(Sink& sink);
std::unique_ptr<Target> upload_target(std::unique_ptr<Upload> upload);

}  // namespace keg::io
