#include "io/file_set.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <mutex>

#include "io/file.hpp"

namespace keg::io {

class FileSet::Reopened final : public Reader {
 public:
  Reopened(std::shared_ptr<FileSet> set, std::string member, const ReaderPtr& file)
      : Reader(file->name(), file->size()),
        set_(std::move(set)),
        member_(std::move(member)),
        id_(file->file_id()),
        stamp_(file->stamp()),
        audience_(file->audience()),
        open_(file) {}

  std::optional<FileId> file_id() const override { return id_; }
  std::uint64_t stamp() const override { return stamp_; }
  std::optional<Audience> audience() const override { return audience_; }
  void expect_unchanged() const override { file()->expect_unchanged(); }
  Mapping map(std::uint64_t offset, std::uint64_t size) const override { return file()->map(offset, size); }

 private:
  void fill(std::uint64_t offset, std::span<std::byte> out) const override { file()->read(offset, out); }

  ReaderPtr file() const {
    const std::lock_guard lock(mutex_);
    if (mutex_.was_abandoned()) std::construct_at(&open_);
    if (ReaderPtr file = open_.lock()) return file;
    ReaderPtr file = set_->try_open(member_);
    if (!file || file->file_id() != id_ || file->stamp() != stamp_) fail_replaced(name());
    set_->keep_for_a_while(file);
    open_ = file;
    return file;
  }

  std::shared_ptr<FileSet> set_;
  std::string member_;
  std::optional<FileId> id_;
  std::uint64_t stamp_;
  std::optional<Audience> audience_;
  mutable Mutex mutex_;
  mutable std::weak_ptr<const Reader> open_;
};

FileSet::FileSet(std::string member)
    : member_(std::move(member)),
      folder_(Fd::open(AT_FDCWD, beside(member_, ".").c_str(), O_PATH | O_DIRECTORY)) {
  if (!folder_) fail_os(errno, member_, "open its folder");
  rlimit most{};
  ::getrlimit(RLIMIT_NOFILE, &most);
  places_left_ = std::min<std::uint64_t>(most.rlim_cur / 8, 128);
}

ReaderPtr FileSet::try_open(const std::string& name) const {
  try {
    return open_file(folder_, name, beside(member_, name));
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
    return nullptr;
  }
}

void FileSet::keep_for_a_while(ReaderPtr file) {
  constexpr std::size_t kMostRecent = 8;
  const std::lock_guard lock(mutex_);
  if (mutex_.was_abandoned()) std::construct_at(&recent_);
  recent_.push_back(std::move(file));
  if (recent_.size() > kMostRecent) recent_.pop_front();
}

ReaderPtr FileSet::open(const std::string& name) {
  ReaderPtr file = try_open(name);
  if (const std::lock_guard lock(mutex_); !file || places_left_ > 0) {
    places_left_ -= file ? 1 : 0;
    return file;
  }
  keep_for_a_while(file);
  return std::make_shared<Reopened>(shared_from_this(), name, file);
}

}  // namespace keg::io
