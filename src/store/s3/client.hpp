#pragma once

#include <chrono>

#include "io/fork.hpp"
#include "store/s3/settings.hpp"
#include "store/web/http.hpp"
#include "store/web/replies.hpp"

namespace keg::s3 {

struct Call {
  std::string method;
  /// Empty for the bucket itself.
  std::string key;
  std::map<std::string, std::string> query{};
  web::Headers headers{};
  web::Body body{};
};

/// Addresses and signs the requests to one bucket. Threads and forked children may share it.
class Client {
 public:
  Client(std::string bucket, Settings settings);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  /// Tells it from any other bucket.
  [[nodiscard]] std::string address() const { return settings_.endpoint + "/" + bucket_; }
  [[nodiscard]] web::Subject subject(const std::string& key, std::string_view action) const;

  /// Returns failures too, once it has tried the region that the store names, or new keys for expired ones.
  web::Response send(const Call& call, web::Subject subject, const web::Receiver& receiver = {});
  /// The same, but throws for a failure, also one in the body of a success.
  web::Response succeed(const Call& call, const web::Subject& subject);
  [[noreturn]] void refuse(const web::Response& response, const web::Subject& subject);

 private:
  struct State {
    std::string region;
    std::optional<S3Credentials> keys{};
    std::chrono::steady_clock::time_point good_until{};
  };
  State current();
  [[nodiscard]] web::Request request_for(const Call& call, const State& state) const;

  std::string bucket_;
  Settings settings_;
  io::Mutex mutex_;
  State state_;
};

}  // namespace keg::s3
