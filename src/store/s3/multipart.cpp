#include "store/s3/multipart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <utility>

#include "core/cancel.hpp"
#include "core/once.hpp"
#include "core/retry.hpp"
#include "core/text.hpp"
#include "store/s3/signature.hpp"
#include "store/web/libraries.hpp"

namespace keg::s3 {
namespace {

constexpr const char* kChecksumHeader = "x-amz-checksum-crc32c";
constexpr const char* kMarkHeader = "x-amz-meta-tensorkeg-upload";
constexpr const char* kTypeHeader = "content-type";
constexpr const char* kBinary = "application/octet-stream";

web::Response put(Client& client, Call call, const Payload& payload) {
  const web::Subject subject = client.subject(call.key, "write it");
  if (client.settings().sends_checksums) call.headers[kChecksumHeader] = checksum_text(payload.crc);
  call.body = payload.body;
  return retrying([&] {
    web::Response response = client.succeed(call, subject);
    if (response.header("etag").empty()) web::refuse(response, subject, ", but with no ETag");
    return response;
  });
}

std::string as_xml(std::string_view text) {
  std::string escaped;
  for (const char c : text)
    escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  return escaped;
}

// Empty if there is no such upload.
std::optional<web::Xml> ask_about_upload(Client& client, const Call& call, const web::Subject& subject) {
  return retrying([&] {
    const web::Response response = client.send(call, subject);
    const std::string code = web::complaint_in(response).code;
    if (code != "NoSuchUpload" && (!response.succeeded() || !code.empty())) client.refuse(response, subject);
    return code.empty() ? web::Xml::parse(response.text) : std::nullopt;
  });
}

}  // namespace

struct Multipart::Leftover {
  std::shared_ptr<Client> client;
  std::string key;
  std::string id;
  std::optional<std::chrono::steady_clock::time_point> strays_since;
  int refusals_left = 3;

  // Nothing tells a stray from another writer's upload but its time, and that it has no parts. If that writer
  // has only just begun, its save fails and says so.
  void abort() const {
    const web::Subject subject = client->subject(key, "abort its upload");
    if (!id.empty()) ask_about_upload(*client, {"DELETE", key, {{"uploadId", id}}}, subject);
    if (!strays_since) return;
    const web::Response listing =
        retrying([&] { return client->succeed({"GET", "", {{"uploads", ""}, {"prefix", key}}}, subject); });
    const std::optional<web::Xml> uploads = web::Xml::parse(listing.text);
    if (!uploads) return;
    // By the store's clock, which tells whole seconds.
    const auto age =
        std::chrono::ceil<std::chrono::seconds>(std::chrono::steady_clock::now() - *strays_since);
    const std::time_t earliest =
        web::curl().curl_getdate(listing.header("date").c_str(), nullptr) - age.count() - 1;
    const std::string since = utc_text("%Y-%m-%dT%H:%M:%S", earliest);
    const std::vector<std::string> keys = uploads->all("Upload/Key");
    const std::vector<std::string> ids = uploads->all("Upload/UploadId");
    const std::vector<std::string> times = uploads->all("Upload/Initiated");
    for (std::size_t i = 0; i < std::min({keys.size(), ids.size(), times.size()}); ++i) {
      if (keys[i] != key || times[i] < since) continue;
      const auto parts =
          ask_about_upload(*client, {"GET", key, {{"uploadId", ids[i]}, {"max-parts", "1"}}}, subject);
      if (parts && parts->all("Part/PartNumber").empty())
        ask_about_upload(*client, {"DELETE", key, {{"uploadId", ids[i]}}}, subject);
    }
  }

  // It runs after Ctrl-C too, so it cannot be cancelled and is short. What it cannot do is listed for later.
  static void settle(std::span<Leftover> all) noexcept {
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    const std::function<bool()> is_late = [&] { return std::chrono::steady_clock::now() > end; };
    const CancelScope scope(is_late);
    for (Leftover& one : all) {
      try {
        one.abort_or_list();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the save reports its own failure
      }
    }
  }

  void abort_or_list() {
    try {
      abort();
    } catch (const Error& error) {
      if (error.os_error() != EACCES || --refusals_left > 0)
        with_list([&](std::vector<Leftover>& list) { list.push_back(std::move(*this)); });
    }
  }

  static void with_list(const std::function<void(std::vector<Leftover>&)>& use) {
    static io::Mutex mutex;
    auto* const list = &once([] { return std::vector<Leftover>(); });
    const std::lock_guard lock(mutex);
    if (mutex.was_abandoned()) std::construct_at(list);
    use(*list);
  }
};

void put_object(Client& client, const std::string& key, const Payload& payload) {
  put(client, {"PUT", key, {}, {{kTypeHeader, kBinary}}}, payload);
}

Multipart::Multipart(std::shared_ptr<Client> client, std::string key)
    : client_(std::move(client)), key_(std::move(key)) {
  std::random_device random;
  mark_ = fmt::format("{:08x}{:08x}", random(), random());
}

Multipart::~Multipart() {
  if (id_.empty() && !strays_since_) return;
  Leftover own{std::move(client_), std::move(key_), std::move(id_), strays_since_};
  Leftover::settle({&own, 1});
}

void Multipart::clear_leftovers(const Client& client) {
  std::vector<Leftover> due;
  Leftover::with_list([&](std::vector<Leftover>& list) {
    const auto same = std::ranges::partition(
        list, [&](const Leftover& one) { return one.client->address() != client.address(); });
    std::ranges::move(same, std::back_inserter(due));
    list.erase(same.begin(), same.end());
  });
  Leftover::settle(due);
}

void Multipart::abort_in(Client& client, const std::string& prefix,
                         const std::function<bool(std::string_view)>& chosen) {
  const web::Subject subject = client.subject(prefix, "abort the uploads in it");
  // MinIO takes only a whole key as the prefix, and AWS lists from the marker on.
  const std::optional<web::Xml> uploads =
      ask_about_upload(client, {"GET", "", {{"uploads", ""}, {"key-marker", prefix}}}, subject);
  if (!uploads) return;
  const std::vector<std::string> keys = uploads->all("Upload/Key");
  const std::vector<std::string> ids = uploads->all("Upload/UploadId");
  for (std::size_t i = 0; i < std::min(keys.size(), ids.size()); ++i) {
    if (keys[i].starts_with(prefix) && chosen(std::string_view(keys[i]).substr(prefix.size())))
      ask_about_upload(client, {"DELETE", keys[i], {{"uploadId", ids[i]}}}, subject);
  }
}

void Multipart::begin() {
  const web::Subject subject = client_->subject(key_, "write it");
  Call call{"POST", key_, {{"uploads", ""}}, {{kMarkHeader, mark_}, {kTypeHeader, kBinary}}};
  if (client_->settings().sends_checksums) call.headers["x-amz-checksum-algorithm"] = "CRC32C";
  retrying([&] {
    const auto before =
        std::exchange(strays_since_, strays_since_.value_or(std::chrono::steady_clock::now()));
    const web::Response response = client_->send(call, subject);
    const std::optional<web::Xml> xml = web::Xml::parse(response.text);
    if (response.succeeded() && xml) id_ = xml->first("UploadId");
    if (!id_.empty() || response.status / 100 == 4) strays_since_ = before;
    if (id_.empty()) client_->refuse(response, subject);
  });
}

std::string Multipart::put_part(int number, const Payload& payload) const {
  const web::Response response =
      put(*client_, {"PUT", key_, {{"partNumber", std::to_string(number)}, {"uploadId", id_}}}, payload);
  // A store that knows no such checksums may refuse their element.
  const std::string crc = as_xml(response.header(kChecksumHeader));
  return fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag>{}</Part>", number,
                     as_xml(response.header("etag")),
                     crc.empty() || !client_->settings().sends_checksums
                         ? ""
                         : fmt::format("<ChecksumCRC32C>{}</ChecksumCRC32C>", crc));
}

bool Multipart::is_in_place() const {
  const web::Subject subject = client_->subject(key_, "see whether it was written");
  const web::Response response = client_->send({"HEAD", key_}, subject);
  if (response.status != 404 && response.header("etag").empty()) client_->refuse(response, subject);
  return response.header(kMarkHeader) == mark_;
}

void Multipart::complete(const std::vector<std::string>& entries) {
  const web::Subject subject = client_->subject(key_, "finish writing it");
  std::string list = R"(<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">)";
  for (const std::string& entry : entries) list += entry;
  list += "</CompleteMultipartUpload>";
  const Call call{
      "POST", key_, {{"uploadId", id_}}, {{kTypeHeader, "application/xml"}}, web::body_of(as_bytes(list))};
  retrying([&] {
    const web::Response response = client_->send(call, subject);
    const std::optional<web::Xml> xml = web::Xml::parse(response.text);
    if (response.succeeded() && xml && xml->root() == "CompleteMultipartUploadResult") return;
    // An earlier try may have succeeded, with its answer lost.
    if (web::complaint_in(response).code != "NoSuchUpload" || !is_in_place())
      client_->refuse(response, subject);
  });
  id_.clear();
}

}  // namespace keg::s3
