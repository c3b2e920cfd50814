#pragma once

#include <ctime>

#include "store/web/http.hpp"
#include "tensorkeg/s3.hpp"

namespace keg::s3 {

/// Adds the headers of AWS's Signature Version 4, which covers those that are there and not the body. The
/// URL's path and query must be escaped and sorted as that asks.
void sign(web::Request& request, const S3Credentials& keys, const std::string& region);

/// As the header x-amz-checksum-crc32c spells it.
std::string checksum_text(std::uint32_t crc);

/// As `strftime` gives it.
std::string utc_text(const char* format, std::time_t time);

}  // namespace keg::s3
