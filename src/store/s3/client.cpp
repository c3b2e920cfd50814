#include "store/s3/client.hpp"

#include <utility>

#include "core/text.hpp"
#include "store/s3/signature.hpp"
#include "store/web/url.hpp"

namespace keg::s3 {

Client::Client(std::string bucket, Settings settings)
    : bucket_(std::move(bucket)), settings_(std::move(settings)), state_{settings_.region} {}

web::Subject Client::subject(const std::string& key, std::string_view action) const {
  return {fmt::format("s3://{}/{}", bucket_, key), action};
}

Client::State Client::current() {
  const std::unique_lock lock = mutex_.lock_unless_cancelled();
  if (mutex_.was_abandoned()) std::construct_at(&state_, State{settings_.region});
  if (std::chrono::steady_clock::now() >= state_.good_until) {
    state_.keys = settings_.credentials();
    if (state_.keys && (state_.keys->access_key_id.empty() || state_.keys->secret_access_key.empty()))
      fail(Code::kInvalidArgument, "s3://{}: the AWS credentials have only one of their two keys", bucket_);
    state_.good_until = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  }
  return state_;
}

web::Request Client::request_for(const Call& call, const State& state) const {
  const std::string endpoint = !settings_.endpoint.empty()
                                   ? settings_.endpoint
                                   : fmt::format("https://{}.{}.amazonaws.com{}", settings_.service,
                                                 state.region, state.region.starts_with("cn-") ? ".cn" : "");
  const web::Url url = web::split_url(endpoint);
  std::string_view host = url.host;
  if (host.ends_with(url.scheme == "https" ? ":443" : ":80")) host = host.substr(0, host.rfind(':'));
  // A certificate's wildcard covers one label.
  const bool fits_in_host =
      is_label(bucket_) && bucket_ == web::lower_case(bucket_) && bucket_.find('_') == std::string::npos;
  const bool is_in_host = fits_in_host && (settings_.endpoint.empty() ? settings_.addressing != "path"
                                                                      : settings_.addressing == "virtual");
  const std::string key = call.key.empty() && !is_in_host ? "" : "/" + web::escape(call.key, "/");
  web::Request request{.method = call.method,
                       .url = is_in_host
                                  ? fmt::format("{}://{}.{}{}{}", url.scheme, bucket_, host, url.path, key)
                                  : fmt::format("{}://{}{}/{}{}", url.scheme, host, url.path, bucket_, key),
                       .headers = call.headers,
                       .body = call.body,
                       .ca_bundle = settings_.ca_bundle};
  for (char mark = '?'; const auto& [name, value] : call.query)
    request.url += fmt::format("{}{}={}", std::exchange(mark, '&'), name, web::escape(value));
  if (state.keys) sign(request, *state.keys, state.region);
  return request;
}

web::Response Client::send(const Call& call, web::Subject subject, const web::Receiver& receiver) {
  for (int tries = 1;; ++tries) {
    const State state = current();
    if (state.keys) subject.secrets = {state.keys->secret_access_key, state.keys->session_token};
    web::Response response = web::send(request_for(call, state), subject, receiver);
    if (response.succeeded()) return response;
    response.text = subject.without_secrets(std::move(response.text));
    const web::Complaint complaint = web::complaint_in(response);
    const bool has_moved = is_label(complaint.region) && complaint.region != state.region &&
                           (response.status / 100 == 3 || response.status == 400);
    const bool has_expired = complaint.code.starts_with("ExpiredToken") ||
                             complaint.code == "TokenRefreshRequired" ||
                             (complaint.code == "InvalidAccessKeyId" && tries == 1);
    if (tries == 3 || !(has_moved || has_expired)) return response;
    const std::unique_lock lock = mutex_.lock_unless_cancelled();
    if (has_moved) state_.region = complaint.region;
    if (has_expired && state_.good_until == state.good_until) state_.good_until = {};
  }
}

web::Response Client::succeed(const Call& call, const web::Subject& subject) {
  web::Response response = send(call, subject);
  if (!response.succeeded() || !web::complaint_in(response).code.empty()) refuse(response, subject);
  return response;
}

void Client::refuse(const web::Response& response, const web::Subject& subject) {
  const bool lacks_keys = (response.status == 401 || response.status == 403) && !current().keys;
  web::refuse(response, subject,
              lacks_keys ? " (the request was anonymous: see AWS_ACCESS_KEY_ID and AWS_PROFILE)" : "");
}

}  // namespace keg::s3
