#include "core/text.hpp"
#include "store/web/site.hpp"
#include "store/web/url.hpp"
#include "tensorkeg/s3.hpp"

namespace keg {
namespace {

std::string in_folder(const std::string& folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || folder.ends_with('/') ? "" : "/", name);
}

std::string next_to(const std::string& file, std::string_view name) {
  return fmt::format("{}{}", file.substr(0, file.rfind('/') + 1), name);
}

Location locate(std::string text) {
  const std::string scheme = web::split_url(text).scheme;
  if (scheme.empty()) return {Location::local_store(), std::move(text)};
  if (scheme == "file") return {Location::local_store(), text.substr(text.find("://") + 3)};
  if (scheme == "s3") return s3_location(text);
  if (scheme == "http" || scheme == "https") return web::http_location(text);
  if (scheme == "hf") return web::hub_location(text);
  fail(Code::kUnsupported,
       "{}: there is no store for this kind of URL, only for s3, http, https and hf. Python reaches others "
       "through fsspec",
       printable(Location::name_of(text)));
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

Location::Location(std::string path_or_url) : Location(locate(std::move(path_or_url))) {}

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

std::string Location::name_of(std::string_view path_or_url) {
  const web::Url url = web::split_url(path_or_url);
  if (url.scheme.empty() || url.scheme == "file") return std::string(path_or_url);
  // In one of fsspec's chains, another URL follows.
  const std::size_t next = path_or_url.find("::", url.scheme.size());
  if (next != std::string_view::npos && next < path_or_url.find('?') &&
      !web::split_url(path_or_url.substr(next + 2)).scheme.empty())
    return fmt::format("{}::{}", name_of(path_or_url.substr(0, next)), name_of(path_or_url.substr(next + 2)));
  // Azure's schemes have the container there.
  const bool has_container =
      (url.scheme.starts_with("abfs") || url.scheme.starts_with("wasb") || url.scheme == "az") &&
      !url.user_info.empty() && url.user_info.find(':') == std::string_view::npos;
  return fmt::format("{}://{}{}{}", url.scheme, has_container ? fmt::format("{}@", url.user_info) : "",
                     url.host, url.path);
}

}  // namespace keg
