#pragma once

#include "tensorkeg/s3.hpp"

namespace keg::s3 {

/// The options, with what they leave open taken from AWS's variables and files as botocore would.
struct Settings {
  explicit Settings(S3Options options);

  /// Empty for AWS itself. It has no slash at its end.
  std::string endpoint;
  /// What stands before the region in the names of AWS's hosts.
  std::string service;
  std::string region;
  std::string ca_bundle;
  /// "virtual", "path", or anything else to choose by the endpoint and the bucket's name.
  std::string addressing;
  bool sends_checksums;
  /// Reads the files anew, or asks the callback. Empty for anonymous access.
  std::function<std::optional<S3Credentials>()> credentials;
};

/// Whether it can stand between two dots of a host's name.
bool is_label(std::string_view name);

}  // namespace keg::s3
