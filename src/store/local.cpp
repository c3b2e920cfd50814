#include <dirent.h>
#include <fcntl.h>

#include "core/once.hpp"
#include "io/folder.hpp"
#include "store/access.hpp"

// The file system as a Store.
namespace keg {
namespace {

class FileSource final : public Source {
 public:
  explicit FileSource(io::ReaderPtr file) : file_(std::move(file)) {}

  std::uint64_t size() override { return file_->size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) override {
    file_->read(offset, out);
    file_->expect_unchanged();
  }
  [[nodiscard]] bool is_thread_safe() const override { return true; }
  [[nodiscard]] std::string version_tag() const override { return std::to_string(file_->stamp()); }

 private:
  io::ReaderPtr file_;
};

class FileUpload final : public Upload {
 public:
  explicit FileUpload(std::unique_ptr<io::Target> file) : file_(std::move(file)) {}

  void write(std::span<const std::byte> bytes) override {
    file_->write(size_, bytes);
    size_ += bytes.size();
  }
  void commit() override { file_->commit(); }

 private:
  std::unique_ptr<io::Target> file_;
  std::uint64_t size_ = 0;
};

class LocalStore final : public Store {
 public:
  std::shared_ptr<Source> open(const std::string& key) override {
    io::check_path(key);
    const std::optional<struct stat> status = io::look_up(key);
    return status && !S_ISDIR(status->st_mode) ? std::make_shared<FileSource>(io::open_file(key)) : nullptr;
  }

  std::unique_ptr<Upload> create(const std::string& key, const UploadOptions& options) override {
    return std::make_unique<FileUpload>(io::file_target(key, options.atomic, options.durable));
  }

  std::vector<Entry> list(const std::string& folder) override {
    io::check_path(folder);
    const io::Fd open = io::Fd::open(AT_FDCWD, folder.c_str(), O_RDONLY | O_DIRECTORY);
    if (!open && errno == ENOENT) {
      io::expect_no_broken_link(folder);
      return {};
    }
    if (!open && errno == ENOTDIR) fail(Code::kInvalidArgument, "{}: it is not a folder", printable(folder));
    if (!open) io::fail_os(errno, folder, "open it");
    std::vector<Entry> entries;
    for (auto& [name, type] : io::entries_in(open, folder)) {
      const bool is_known = type != DT_LNK && type != DT_UNKNOWN;
      const bool is_folder = is_known ? type == DT_DIR : io::is_folder(fmt::format("{}/{}", folder, name));
      entries.push_back({std::move(name), is_folder});
    }
    return entries;
  }

  void remove(const std::string& key) override {
    io::check_path(key);
    if (io::uninterrupted([&] { return io::system().unlinkat(AT_FDCWD, key.c_str()); }) != 0 &&
        errno != ENOENT)
      io::fail_os(errno, key, "remove it");
  }

  void make_folder(const std::string& folder, bool durable) override { io::make_folders(folder, durable); }
};

}  // namespace

const std::shared_ptr<Store>& Location::local_store() {
  return once([] { return std::shared_ptr<Store>(std::make_shared<LocalStore>()); });
}

}  // namespace keg
