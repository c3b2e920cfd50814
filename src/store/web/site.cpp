#include "store/web/site.hpp"

#include "core/text.hpp"
#include "store/web/object.hpp"
#include "store/web/replies.hpp"
#include "store/web/url.hpp"

namespace keg::web {
namespace {

void add_secrets(std::string_view text, std::vector<std::string>& secrets) {
  constexpr std::size_t kShortest = 6;
  const Url url = split_url(text);
  secrets.emplace_back(url.user_info.substr(url.user_info.find(':') + 1));
  for (std::size_t at = 0; at < url.query.size();) {
    const std::string_view pair = url.query.substr(at, url.query.find('&', at) - at);
    if (const std::string_view value = pair.substr(pair.find('=') + 1); value.size() >= kShortest)
      secrets.emplace_back(value);
    at += pair.size() + 1;
  }
}

// Keys are paths without their escapes. The query goes with each, as a signature for a whole folder must.
class HttpSite final : public Site {
 public:
  explicit HttpSite(const Url& url)
      : home_(fmt::format("{}://{}", url.scheme, url.host)),
        home_with_user_(
            url.user_info.empty() ? home_ : fmt::format("{}://{}@{}", url.scheme, url.user_info, url.host)),
        path_(url.path),
        query_(url.query.empty() ? "" : "?" + escape(url.query, kUrlMarks)) {}

  std::shared_ptr<Source> open(const std::string& key) override {
    // A signature covers the path as it was spelt.
    const bool is_given = key == unescape(path_);
    const std::string path = is_given ? escape(path_, kUrlMarks) : escape(key, "/");
    const auto link =
        std::make_shared<Link>(Request{.url = home_with_user_ + path + query_, .ca_bundle = ca_bundle_},
                               Subject{home_ + (is_given ? path_ : path), "read it"});
    return open_object({.subject = link->subject(),
                        .get = std::bind_front(&Link::get, link),
                        .is_absent = [](const Response& response) {
                          if (complaint_in(response).code == "NoSuchBucket") return false;
                          return response.status == 404 || response.status == 410 ||
                                 !response.redirect.empty();
                        }});
  }

  std::unique_ptr<Upload> create(const std::string& key, const UploadOptions& /*options*/) override {
    fail(Code::kUnsupported, "{}: an HTTP address can only be read. Save to a path or to a store",
         printable(home_ + key));
  }

  std::vector<Entry> list(const std::string& folder) override {
    fail(Code::kUnsupported, "{}: HTTP has no way to list a folder", printable(home_ + folder));
  }

 private:
  static constexpr std::string_view kUrlMarks = "%/:@!$&'()*+,;=?[]|";

  std::string home_;
  std::string home_with_user_;
  std::string path_;
  std::string query_;
  std::string ca_bundle_ = usual_ca_bundle();
};

}  // namespace

Location http_location(std::string_view url) {
  const Url parts = split_url(url);
  return {std::make_shared<HttpSite>(parts), parts.path.empty() ? "/" : unescape(parts.path),
          Location::name_of(url)};
}

Link::Link(Request request, Subject subject)
    : request_(std::move(request)), subject_(std::move(subject)), last_(request_.url) {
  const Url url = split_url(request_.url);
  home_ = fmt::format("{}://{}/", url.scheme, url.host);
  add_secrets(request_.url, subject_.secrets);
}

// Leaves `url` at the one that answered. A redirect is returned only if it is not followed.
Response Link::follow(Request request, const Receiver& receiver, std::string& url) const {
  constexpr int kMostRedirects = 20;
  const Headers usual = request.headers;
  Subject subject = subject_;
  for (int hops = 0; hops <= kMostRedirects; ++hops) {
    request.url = url;
    request.headers = usual;
    if (url.starts_with(home_)) request.headers.insert(request_.headers.begin(), request_.headers.end());
    add_secrets(url, subject.secrets);
    Response response = send(request, subject, receiver);
    if (!response.succeeded()) response.text = subject.without_secrets(std::move(response.text));
    const Url from = split_url(url);
    const Url to = split_url(response.redirect);
    // This is how a server says that it is a folder.
    const bool adds_slash = to.host == from.host && to.path == std::string(from.path) + "/";
    const bool has_arrived = request.method == "HEAD" && (!response.redirect.starts_with(home_) ||
                                                          response.headers.contains("x-repo-commit"));
    if (response.redirect.empty() || adds_slash || has_arrived) return response;
    if (from.scheme == "https" && to.scheme != "https")
      throw Error(Code::kIo, subject.message("it redirects from https to an address that is not"));
    url = response.redirect;
  }
  throw Error(Code::kIo, subject.message(fmt::format("it redirects more than {} times", kMostRedirects)),
              ELOOP);
}

Response Link::get(const Headers& headers, const Receiver& receiver) {
  const Request request{.headers = headers, .ca_bundle = request_.ca_bundle};
  std::unique_lock lock(mutex_);
  if (mutex_.was_abandoned()) std::construct_at(&last_, request_.url);
  std::string url = last_;
  lock.unlock();
  const bool is_first = url == request_.url;
  Response response = follow(request, receiver, url);
  if (response.status / 100 == 4 && response.status != 429 &&
      (!is_first || (response.status == 403 && url != request_.url))) {
    url = request_.url;
    response = follow(request, receiver, url);
  }
  lock.lock();
  last_ = response.succeeded() ? url : request_.url;
  return response;
}

Response Link::head() const {
  std::string url = request_.url;
  return follow({.method = "HEAD", .ca_bundle = request_.ca_bundle}, {}, url);
}

}  // namespace keg::web
