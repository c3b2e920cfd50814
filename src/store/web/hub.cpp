#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "store/web/object.hpp"
#include "store/web/replies.hpp"
#include "store/web/site.hpp"
#include "store/web/url.hpp"

// One revision of one repository of the Hugging Face Hub.
namespace keg::web {
namespace {

struct Repository {
  std::string type = "models";
  std::string id{};
  std::string revision = "main";
  /// Its URL, as it was spelt.
  std::string name{};
};

std::string hub_token() {
  if (is_on(variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return {};
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) {
    const std::string cache = variable({"XDG_CACHE_HOME"});
    std::string home = variable({"HF_HOME"});
    if (home.empty()) home = (cache.empty() ? "~/.cache" : cache) + "/huggingface";
    const std::string path = variable({"HF_TOKEN_PATH"});
    token = read_settings(expand_home(path.empty() ? home + "/token" : path));
  }
  return std::string(trimmed(token));
}

// A 404 may also be about the repository or the revision, which is no reason to look for other files.
bool is_missing_entry(const Response& response, const Subject& subject) {
  const std::string code = response.header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) return true;
  try {
    if (response.status == 401 || response.status == 403 || response.status == 404)
      refuse(response, subject,
             code == "RevisionNotFound" ? "" : ". If it is private or gated, set HF_TOKEN");
  } catch (const Error& error) {
    if (response.status != 404) throw;
    throw Error(Code::kNotFound, error.what(), ENOENT);
  }
  return false;
}

class Hub final : public Site {
 public:
  explicit Hub(Repository repository) : repository_(std::move(repository)) {
    if (endpoint_.empty()) endpoint_ = "https://huggingface.co";
    endpoint_.erase(endpoint_.find_last_not_of('/') + 1);
    if (is_commit(repository_.revision)) commit_ = repository_.revision;
  }

  std::shared_ptr<Source> open(const std::string& key) override {
    const auto file_at = [&](const std::string& revision) {
      const std::string type = repository_.type == "models" ? "" : repository_.type + "/";
      return link_to(fmt::format("{}/{}{}/resolve/{}/{}", endpoint_, type, repository_.id, escape(revision),
                                 escape(key, "/")),
                     key, "read it");
    };
    const std::string commit = pinned([&] {
      const std::shared_ptr<Link> link = file_at(repository_.revision);
      const Response response = link->head();
      const std::string found = response.header("x-repo-commit");
      if (response.status >= 400 && !is_missing_entry(response, link->subject()))
        refuse(response, link->subject());
      if (response.status < 400 && !is_commit(found))
        throw Error(Code::kIo, link->subject().message("the answer names no commit, so it is not a Hub's"));
      return is_commit(found) ? found : "";
    });
    if (commit.empty()) return nullptr;
    const std::shared_ptr<Link> link = file_at(commit);
    return open_object(
        {.subject = link->subject(),
         .get = std::bind_front(&Link::get, link),
         .is_absent =
             [link](const Response& response) { return is_missing_entry(response, link->subject()); },
         .kind = Origin::kImmutable,
         .commit = commit});
  }

  std::unique_ptr<Upload> create(const std::string& key, const UploadOptions& /*options*/) override {
    fail(Code::kUnsupported,
         "{}: tensorkeg only reads from the Hub. Save to a path, and then run `hf upload`",
         printable(name_of(key)));
  }

  std::vector<Entry> list(const std::string& folder) override {
    const std::string path = folder.substr(0, folder.find_last_not_of('/') + 1);
    const std::string api = fmt::format("{}/api/{}/{}", endpoint_, repository_.type, repository_.id);
    const std::string commit = pinned([&] {
      const auto link =
          link_to(fmt::format("{}/revision/{}", api, escape(repository_.revision)), folder, "list it");
      const Response response = link->get();
      const std::string found = response.succeeded() ? hub_commit(response.text) : "";
      if (found.empty() && !is_missing_entry(response, link->subject())) refuse(response, link->subject());
      return found;
    });
    std::vector<Entry> entries;
    std::set<std::string> seen;
    std::string url = fmt::format("{}/tree/{}{}{}", api, commit, path.empty() ? "" : "/", escape(path));
    while (!commit.empty() && !url.empty()) {
      const auto link = link_to(url, folder, "list it");
      if (!url.starts_with(endpoint_ + "/") || !seen.insert(url).second)
        throw Error(Code::kIo, link->subject().message("its pages lead to another host, or in a circle"));
      const Response response = link->get();
      if (seen.size() == 1 && is_missing_entry(response, link->subject())) break;
      const std::optional<Page> page = hub_page(response.text, path.empty() ? "" : path + "/");
      if (!response.succeeded() || !page) refuse(response, link->subject());
      entries.insert(entries.end(), page->entries.begin(), page->entries.end());
      url = next_page(response);
    }
    return entries;
  }

 private:
  [[nodiscard]] std::string name_of(const std::string& key) const {
    return key.empty() ? repository_.name : repository_.name + "/" + key;
  }

  [[nodiscard]] std::shared_ptr<Link> link_to(std::string url, const std::string& key,
                                              std::string_view action) const {
    Subject subject{name_of(key), action, {token_}};
    if (is_offline_)
      throw Error(Code::kIo, subject.message("HF_HUB_OFFLINE is set. Name a folder on the disk"), ENETDOWN);
    Request request{.url = std::move(url), .ca_bundle = ca_bundle_};
    if (!token_.empty()) request.headers["authorization"] = "Bearer " + token_;
    return std::make_shared<Link>(std::move(request), std::move(subject));
  }

  // The first commit that is found serves all files. Empty if `find` has met nothing.
  std::string pinned(const std::function<std::string()>& find) {
    const std::unique_lock lock = mutex_.lock_unless_cancelled();
    if (mutex_.was_abandoned()) std::construct_at(&commit_);
    if (commit_.empty()) commit_ = find();
    return commit_;
  }

  Repository repository_;
  std::string endpoint_ = variable({"HF_ENDPOINT"});
  std::string token_ = hub_token();
  std::string ca_bundle_ = usual_ca_bundle();
  bool is_offline_ = is_on(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  io::Mutex mutex_;
  std::string commit_;
};

}  // namespace

Location hub_location(std::string_view url) {
  std::string_view rest = url.substr(url.find("://") + 3);
  const auto take = [&](std::string_view marks) {
    const std::string_view part = rest.substr(0, rest.find_first_of(marks));
    rest.remove_prefix(part.size());
    return std::string(part);
  };
  const auto skip = [&](std::string_view mark) {
    return rest.starts_with(mark) && (rest.remove_prefix(mark.size()), true);
  };
  Repository repository;
  if (skip("buckets/"))
    fail(Code::kUnsupported, "{}: the Hub's buckets are reached only from Python", printable(url));
  for (const std::string type : {"models", "datasets", "spaces", "kernels"}) {
    if (!skip(type + "/")) continue;
    repository.type = type;
    break;
  }
  const std::string owner = take("/");
  skip("/");
  const std::string name = take("/@");
  if (skip("@")) {
    // These two kinds have slashes. Any other revision has them escaped.
    repository.revision = skip("refs/pr/") ? "refs/pr/" : skip("refs/convert/") ? "refs/convert/" : "";
    repository.revision += unescape(take("/"));
  }
  repository.id = owner + "/" + name;
  repository.name = url.substr(0, url.size() - rest.size());
  if (owner.empty() || name.empty() || owner[0] == '.' || name[0] == '.' || repository.revision.empty() ||
      escape(repository.id, "/") != repository.id) {
    fail(Code::kInvalidArgument, "{}: expected hf://owner/name[@revision][/file]",
         printable(Location::name_of(url)));
  }
  skip("/");
  return {std::make_shared<Hub>(std::move(repository)), std::string(rest), std::string(url)};
}

}  // namespace keg::web
