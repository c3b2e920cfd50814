#include "store/access.hpp"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "core/retry.hpp"
#include "io/folder.hpp"
#include "store/web/site.hpp"

namespace keg {

std::optional<std::string> Location::read() const {
  const io::ReaderPtr file = store::try_open(*this);
  return file ? std::optional(store::text_of(*file, {})) : std::nullopt;
}

}  // namespace keg

namespace keg::store {

std::string text_of(const io::Reader& file, const Limits& limits) {
  if (file.size() > limits.max_header_bytes)
    file.fail(Code::kLimit, "it takes more than {} bytes (the limit max_header_bytes)",
              limits.max_header_bytes);
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  file.expect_unchanged();
  return text;
}

io::AtPath look(const Location& location) {
  if (location.is_local()) return io::open_path(location.key());
  if (location.key().empty() || location.key().ends_with('/')) return {};
  io::ReaderPtr file = try_open(location);
  // Some tools mark a folder with an empty object.
  if (file && file->size() == 0) {
    try {
      if (!list(location).empty()) return {};
    } catch (const Error& error) {
      if (error.code() != Code::kUnsupported) throw;
    }
  }
  return {.file = std::move(file)};
}

io::ReaderPtr try_open(const Location& location) {
  if (location.is_local()) return exists(location) ? io::open_file(location.key()) : nullptr;
  std::shared_ptr<Source> source = retrying([&] { return location.store()->open(location.key()); });
  return source ? io::source_reader(location.name(), std::move(source)) : nullptr;
}

bool exists(const Location& location) {
  return location.is_local() ? io::file_id(location.key()).has_value() : try_open(location) != nullptr;
}

bool is_folder(const Location& location) {
  return location.is_local() ? io::is_folder(location.key()) : !is_on_site(location) && !look(location).file;
}

void fail_missing(const Location& location) {
  throw Error(Code::kNotFound, printable(location.name()) + ": there is no such file or folder", ENOENT);
}

bool is_on_site(const Location& location) {
  return dynamic_cast<web::Site*>(location.store().get()) != nullptr;
}

std::vector<Store::Entry> list(const Location& folder) {
  std::vector<Store::Entry> entries = retrying([&] { return folder.store()->list(folder.key()); });
  std::ranges::sort(entries, {}, &Store::Entry::name);
  return entries;
}

void remove(const Location& location) {
  retrying([&] { location.store()->remove(location.key()); });
}

void sync_folder(const Location& folder) {
  if (folder.is_local() && !io::try_sync_folder(AT_FDCWD, folder.key().c_str()))
    io::fail_os(errno, folder.name(), "sync it");
}

void try_remove(const Location& location) {
  try {
    remove(location);
  } catch (const Error& error) {
    if (error.code() == Code::kCancelled) throw;
  }
}

std::unique_ptr<io::Target> create(const Location& location, const UploadOptions& options,
                                   std::vector<io::Audience> origins) {
  if (location.is_local())
    return io::file_target(location.key(), options.atomic, options.durable, std::move(origins));
  return io::upload_target(location.store()->create(location.key(), options));
}

std::optional<Occupant> occupant_of(const Location& location) {
  if (!location.is_local()) {
    io::ReaderPtr object = try_open(location);
    return object ? std::optional(Occupant{{}, object->size(), [object] { return object; }}) : std::nullopt;
  }
  const std::string& path = location.key();
  // Opening a named pipe would disturb whoever is at its other end.
  const std::optional<struct stat> old = io::replaced_by_save(path);
  if (!old) return {};
  return Occupant{io::FileId{old->st_dev, old->st_ino}, static_cast<std::uint64_t>(old->st_size),
                  [path] { return io::open_file(path); }};
}

Location anchored(const Location& location) {
  return location.is_local() ? Location(std::filesystem::absolute(location.key())) : location;
}

Siblings::Siblings(Location member)
    : member_(std::move(member)),
      local_(member_.is_local() ? std::make_shared<io::FileSet>(member_.key()) : nullptr) {}

io::ReaderPtr Siblings::open(const std::string& name) const {
  return local_ ? local_->open(name) : try_open(member_.sibling(name));
}

}  // namespace keg::store
