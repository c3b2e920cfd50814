#include "core/text.hpp"
#include "tensorkeg/store.hpp"

namespace keg {
namespace {

std::string in_folder(const std::string& folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || folder.ends_with('/') ? "" : "/", name);
}

std::string next_to(const std::string& file, std::string_view name) {
  return fmt::format("{}{}", file.substr(0, file.rfind('/') + 1), name);
}

}  // namespace

std::unique_ptr<Upload> Store::create(const std::string& key, const UploadOptions& /*options*/) {
  fail(Code::kUnsupported, "{}: its store cannot be written to", printable(key));
}

std::vector<Store::Entry> Store::list(const std::string& folder) {
  fail(Code::kUnsupported, "{}: its store cannot list folders", printable(folder));
}

void Store::remove(const std::string& key) {
  fail(Code::kUnsupported, "{}: its store cannot remove it", printable(key));
}

Location::Location(std::string path_or_url) : Location(local_store(), std::move(path_or_url)) {}

Location::Location(std::shared_ptr<Store> store, std::string key, std::string name)
    : store_(std::move(store)), key_(std::move(key)), name_(name.empty() ? key_ : std::move(name)) {
  if (!store_) fail(Code::kInvalidArgument, "{}: the store is a null pointer", printable(name_));
}

Location Location::child(std::string_view name) const {
  if (is_local() && key_.empty()) fail(Code::kInvalidArgument, "the path is empty");
  return {store_, in_folder(key_, name), in_folder(name_, name)};
}

Location Location::sibling(std::string_view name) const {
  return {store_, next_to(key_, name), next_to(name_, name)};
}

}  // namespace keg
