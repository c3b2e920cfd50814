#include <set>

#include "core/retry.hpp"
#include "core/text.hpp"
#include "store/access.hpp"
#include "store/s3/multipart.hpp"
#include "store/s3/upload.hpp"
#include "store/web/object.hpp"
#include "store/web/url.hpp"

namespace keg {
namespace s3 {
namespace {

class Bucket final : public Store, public store::KeepsUploads {
 public:
  explicit Bucket(std::shared_ptr<Client> client) : client_(std::move(client)) {}

  std::shared_ptr<Source> open(const std::string& key) override {
    if (key.empty()) return nullptr;
    const web::Subject subject = client_->subject(key, "read it");
    const auto get = [client = client_, key, subject](web::Headers headers, const web::Receiver& receiver) {
      return client->send({"GET", key, {}, std::move(headers)}, subject, receiver);
    };
    // A 404 may also be about the bucket, or come from a server that is no store.
    const auto is_absent = [client = client_, subject](const web::Response& response) {
      if (response.status != 404 || web::complaint_in(response).code != "NoSuchKey")
        client->refuse(response, subject);
      return true;
    };
    std::shared_ptr<Source> object = web::open_object({subject, get, is_absent, web::Origin::kTagged});
    Multipart::clear_leftovers(*client_);
    return object;
  }

  std::unique_ptr<Upload> create(const std::string& key, const UploadOptions& options) override {
    expect_object(key);
    Multipart::clear_leftovers(*client_);
    return start_upload(client_, key, options);
  }

  std::vector<Entry> list(const std::string& folder) override {
    const web::Subject subject = client_->subject(folder, "list it");
    Multipart::clear_leftovers(*client_);
    const std::string prefix = as_prefix(folder);
    Call call{
        "GET", "", {{"list-type", "2"}, {"delimiter", "/"}, {"encoding-type", "url"}, {"prefix", prefix}}};
    std::vector<Entry> entries;
    for (std::set<std::string> tokens;;) {
      const web::Page page = retrying([&] {
        const web::Response response = client_->succeed(call, subject);
        std::optional<web::Page> parsed = web::s3_page(response.text, prefix);
        if (!parsed) web::refuse(response, subject, ", but no whole listing");
        return std::move(*parsed);
      });
      entries.insert(entries.end(), page.entries.begin(), page.entries.end());
      if (page.token.empty()) return entries;
      if (!tokens.insert(page.token).second)
        throw Error(Code::kIo, subject.message("its pages lead in a circle"));
      call.query["continuation-token"] = page.token;
    }
  }

  void remove(const std::string& key) override {
    expect_object(key);
    const web::Subject subject = client_->subject(key, "remove it");
    const web::Response response = client_->send({"DELETE", key}, subject);
    const std::string code = web::complaint_in(response).code;
    if (code != "NoSuchKey" && (!response.succeeded() || !code.empty())) client_->refuse(response, subject);
  }

  void abort_uploads(const std::string& folder,
                     const std::function<bool(std::string_view)>& chosen) override {
    Multipart::abort_in(*client_, as_prefix(folder), chosen);
  }

 private:
  static std::string as_prefix(const std::string& folder) {
    return folder.empty() || folder.ends_with('/') ? folder : folder + "/";
  }

  // With no key, the request would be about the bucket.
  void expect_object(const std::string& key) const {
    if (!key.empty() && !key.ends_with('/')) return;
    fail(Code::kInvalidArgument, "{}: it names a folder, not an object",
         printable(client_->subject(key, "").name));
  }

  std::shared_ptr<Client> client_;
};

}  // namespace
}  // namespace s3

Location s3_location(std::string_view url, S3Options options) {
  const web::Url parts = web::split_url(url);
  const std::string name = Location::name_of(url);
  if (!parts.user_info.empty())
    fail(Code::kInvalidArgument,
         "{}: keys do not go in the URL: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", printable(name));
  if (parts.scheme != "s3" || parts.host.empty() || parts.host[0] == '.' ||
      web::escape(parts.host, ":") != parts.host || !parts.query.empty() || parts.path.starts_with('#'))
    fail(Code::kInvalidArgument, "{}: expected s3://bucket/key", printable(name));
  auto client = std::make_shared<s3::Client>(std::string(parts.host), s3::Settings(std::move(options)));
  return {std::make_shared<s3::Bucket>(std::move(client)),
          std::string(parts.path.substr(parts.path.empty() ? 0 : 1)), name};
}

}  // namespace keg
