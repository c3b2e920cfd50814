#pragma once

#include "store/s3/client.hpp"

namespace keg::s3 {

/// The size of part `index`, counted from 0. All are equal if `expected_size` is about right, as R2 asks. If
/// it is 0 they grow, and either way 10,000 hold S3's largest object.
std::uint64_t part_size(std::uint64_t expected_size, std::size_t index);

/// One PUT for a single part. More are sent in the background, many at once.
std::unique_ptr<Upload> start_upload(std::shared_ptr<Client> client, std::string key,
                                     const UploadOptions& options);

}  // namespace keg::s3
