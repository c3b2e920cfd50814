#pragma once

#include <memory>

#include "store/s3/client.hpp"

namespace keg::s3 {

/// The bytes of one request, with their CRC32C.
struct Payload {
  web::Body body;
  std::uint32_t crc;
};

/// Stores an object in one request.
void put_object(Client& client, const std::string& key, const Payload& payload);

/// The requests of one multipart upload. Destroying it before `complete` aborts it.
class Multipart {
 public:
  Multipart(std::shared_ptr<Client> client, std::string key);
  Multipart(const Multipart&) = delete;
  Multipart& operator=(const Multipart&) = delete;
  ~Multipart();

  void begin();
  /// Any thread may call it. Returns the part's entry for `complete`.
  [[nodiscard]] std::string put_part(int number, const Payload& payload) const;
  void complete(const std::vector<std::string>& entries);

  /// Aborts the uploads that this process could not while their bucket did not answer.
  static void clear_leftovers(const Client& client);
  /// Aborts any process's uploads whose keys are `prefix` and a chosen name.
  static void abort_in(Client& client, const std::string& prefix,
                       const std::function<bool(std::string_view)>& chosen);

 private:
  struct Leftover;
  [[nodiscard]] bool is_in_place() const;

  std::shared_ptr<Client> client_;
  std::string key_;
  std::string id_;
  // Stored with the object, to know it by.
  std::string mark_;
  // When the first request to begin was sent that may have started an upload whose id never came.
  std::optional<std::chrono::steady_clock::time_point> strays_since_;
};

}  // namespace keg::s3
