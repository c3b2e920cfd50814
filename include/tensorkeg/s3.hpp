#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "tensorkeg/store.hpp"

#pragma GCC visibility push(default)
namespace keg {

struct S3Credentials {
  std::string access_key_id{};
  std::string secret_access_key{};
  std::string session_token{};
};

/// What is left empty comes from AWS's variables and files: see docs/storage.md.
struct S3Options {
  /// Such as "http://localhost:9000".
  std::string endpoint{};
  std::string region{};
  std::string profile{};
  /// A file of certificates to trust in place of the system's.
  std::string ca_bundle{};
  /// Sign nothing, even if there are keys.
  bool anonymous = false;
  /// Gives keys that last for some minutes, or none for anonymous access. It is asked again after 30 seconds,
  /// and when the store says that they have expired. Any thread may call it, one at a time for each Location
  /// and those made from it.
  std::function<std::optional<S3Credentials>()> credentials{};
  /// Ask it only if the variables and files hold no keys.
  bool credentials_come_last = false;
};

/// `url` is s3://bucket/key, with the key as it is and not escaped. Nothing is sent yet.
[[nodiscard]] Location s3_location(std::string_view url, S3Options options = {});

}  // namespace keg
#pragma GCC visibility pop
