#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// One request and its answer, over a connection that is kept for the next.
namespace keg::web {

/// By their names in lower case.
using Headers = std::map<std::string, std::string, std::less<>>;

struct Body {
  std::uint64_t size = 0;
  std::function<void(std::uint64_t offset, std::span<std::byte> out)> read{};
};
/// `bytes` must outlive it.
Body body_of(std::span<const std::byte> bytes);

/// What a request is about, for its errors.
struct Subject {
  std::string name;
  /// Such as "read it".
  std::string_view action;
  /// Taken out of whatever the server or libcurl says.
  std::vector<std::string> secrets{};

  [[nodiscard]] std::string without_secrets(std::string text) const;
  [[nodiscard]] std::string message(std::string cause) const;
};

struct Request {
  std::string method = "GET";
  std::string url{};
  Headers headers{};
  Body body{};
  /// Empty: the system's.
  std::string ca_bundle{};
};

/// The file of certificates that the environment names, if any.
std::string usual_ca_bundle();

struct Response {
  int status = 0;
  std::string reason{};
  Headers headers{};
  /// The body, unless a Receiver took it. That of a failure is cut short.
  std::string text{};
  /// The whole URL that a redirect leads to.
  std::string redirect{};

  [[nodiscard]] bool succeeded() const { return status / 100 == 2; }
  /// Empty if there is none.
  [[nodiscard]] std::string header(std::string_view name) const;
};

/// Takes the next bytes of a successful response's body. False ends the request there.
using Receiver = std::function<bool(const Response& response, std::span<const std::byte> bytes)>;

/// Follows no redirect, and can be cancelled: see core/cancel.hpp. Throws TryAgain if the connection fails or
/// stalls, and an Error if another try would not help, as with a certificate that is not trusted.
Response send(const Request& request, const Subject& subject, const Receiver& receiver = {});

/// Throws for a response that is a failure, with its status and the server's own reason: TryAgain if that may
/// pass.
[[noreturn]] void refuse(const Response& response, const Subject& subject, std::string_view advice = {});

}  // namespace keg::web
