#pragma once

#include <chrono>
#include <optional>

#include "store/web/http.hpp"
#include "tensorkeg/store.hpp"

// All that parses what a server sends. Each function takes any bytes.
namespace keg::web {

/// A status line starts the response anew. False if there are too many headers.
bool add_header_line(std::string_view line, Response& response);

std::optional<std::uint64_t> to_number(std::string_view digits);

struct ContentRange {
  std::uint64_t begin;
  std::uint64_t end;
  std::uint64_t total;
};
std::optional<ContentRange> content_range(const Response& response);

std::chrono::milliseconds retry_after(const Response& response);
/// The URL of the next page, from the Link header. Empty on the last.
std::string next_page(const Response& response);

/// A document's elements that hold no others.
class Xml {
 public:
  /// Empty if it is malformed or has a DOCTYPE.
  static std::optional<Xml> parse(std::string_view text);

  [[nodiscard]] const std::string& root() const { return root_; }
  /// The texts at a path below the root, such as "Contents/Key", in order.
  [[nodiscard]] std::vector<std::string> all(std::string_view path) const;
  /// Empty if there is none.
  [[nodiscard]] std::string first(std::string_view path) const;

 private:
  struct Parser;
  std::string root_;
  std::vector<std::pair<std::string, std::string>> leaves_;
};

/// The server's own account of a failure. A success has none, unless its body is an error of S3's.
struct Complaint {
  std::string code{};
  std::string message{};
  /// Where S3 says that the bucket is.
  std::string region{};
};
Complaint complaint_in(const Response& response);
/// Whether the same request may succeed later.
bool may_pass(const Response& response, const Complaint& complaint);

struct Page {
  std::vector<Store::Entry> entries{};
  /// What asks for the next page. Empty on the last.
  std::string token{};
};
/// These leave out what does not lie directly under `prefix`, and are empty if the text is no listing.
std::optional<Page> s3_page(std::string_view xml, std::string_view prefix);
std::optional<Page> hub_page(std::string_view json, std::string_view prefix);

bool is_commit(std::string_view text);
/// From the Hub's description of a revision. Empty if it has none.
std::string hub_commit(std::string_view json);

}  // namespace keg::web
