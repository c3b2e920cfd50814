#include "store/s3/signature.hpp"

#include <fmt/ranges.h>

#include <array>

#include "core/text.hpp"
#include "store/web/libraries.hpp"
#include "store/web/url.hpp"

namespace keg::s3 {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

const unsigned char* unsigned_data(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

Digest hmac(std::span<const unsigned char> key, std::string_view text) {
  Digest digest{};
  const web::Curl& library = web::curl();
  library.HMAC(library.EVP_sha256(), key.data(), static_cast<int>(key.size()), unsigned_data(text),
               text.size(), digest.data(), nullptr);
  return digest;
}

std::string hex_of(const Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

}  // namespace

void sign(web::Request& request, const S3Credentials& keys, const std::string& region) {
  constexpr const char* kPayload = "UNSIGNED-PAYLOAD";
  const std::string time = utc_text("%Y%m%dT%H%M%SZ", std::time(nullptr));
  const web::Url url = web::split_url(request.url);
  web::Headers& headers = request.headers;
  headers["host"] = url.host;
  headers["x-amz-date"] = time;
  headers["x-amz-content-sha256"] = kPayload;
  if (!keys.session_token.empty()) headers["x-amz-security-token"] = web::trimmed(keys.session_token);

  std::string names;
  std::string canonical = fmt::format("{}\n{}\n{}\n", request.method, url.path, url.query);
  for (const auto& [name, value] : headers) {
    names += (names.empty() ? "" : ";") + name;
    canonical += fmt::format("{}:{}\n", name, value);
  }
  canonical += fmt::format("\n{}\n{}", names, kPayload);
  Digest hash{};
  web::curl().SHA256(unsigned_data(canonical), canonical.size(), hash.data());

  const std::string secret = "AWS4" + keys.secret_access_key;
  const std::string day = time.substr(0, 8);
  const Digest key =
      hmac(hmac(hmac(hmac({unsigned_data(secret), secret.size()}, day), region), "s3"), "aws4_request");
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const Digest signature = hmac(key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, hex_of(hash)));
  headers["authorization"] = fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                                         keys.access_key_id, scope, names, hex_of(signature));
}

std::string checksum_text(std::uint32_t crc) {
  const std::uint32_t big_endian = __builtin_bswap32(crc);
  unsigned char text[9];
  web::curl().EVP_EncodeBlock(text, reinterpret_cast<const unsigned char*>(&big_endian), sizeof big_endian);
  return reinterpret_cast<const char*>(text);
}

std::string utc_text(const char* format, std::time_t time) {
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, ::gmtime_r(&time, &parts))};
}

}  // namespace keg::s3
