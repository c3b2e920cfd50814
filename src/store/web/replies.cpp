#include "store/web/replies.hpp"

#include <algorithm>
#include <charconv>
#include <ctime>
#include <memory>
#include <new>

#include "io/json.hpp"
#include "store/web/libraries.hpp"
#include "store/web/url.hpp"

namespace keg::web {
namespace {

constexpr auto kNowhere = std::string_view::npos;

// The text up to `mark`, which is taken from `text` with the mark.
std::string_view take_until(std::string_view& text, char mark) {
  const std::string_view taken = text.substr(0, text.find(mark));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

void add_entry(Page& page, std::string_view key, std::string_view prefix, bool is_folder) {
  if (!key.starts_with(prefix)) return;
  key.remove_prefix(prefix.size());
  if (is_folder && key.ends_with('/')) key.remove_suffix(1);
  if (!key.empty() && key != "." && key != ".." && key.find('/') == kNowhere)
    page.entries.push_back({std::string(key), is_folder});
}

// Whether the text is JSON.
bool visit_json(std::string_view json, const std::function<void(const io::JsonEvent&)>& visit) {
  try {
    io::parse_json(json, *io::memory_reader({}, {}, 0), {}, 32, visit);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool add_header_line(std::string_view line, Response& response) {
  constexpr std::size_t kMostHeaders = 500;
  if (line.starts_with("HTTP/")) {
    take_until(line, ' ');
    response = {.status = static_cast<int>(to_number(line.substr(0, 3)).value_or(0))};
    take_until(line, ' ');
    response.reason = trimmed(line);
  } else if (line.find(':') != kNowhere) {
    const std::string name = lower_case(take_until(line, ':'));
    response.headers[name] = trimmed(line);
  }
  return response.headers.size() <= kMostHeaders;
}

std::optional<std::uint64_t> to_number(std::string_view digits) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return end == digits.end() && error == std::errc() ? std::optional(number) : std::nullopt;
}

std::optional<ContentRange> content_range(const Response& response) {
  const std::string header = response.header("content-range");
  std::string_view rest = header;
  if (take_until(rest, ' ') != "bytes") return {};
  const auto first = to_number(take_until(rest, '-'));
  const auto last = to_number(take_until(rest, '/'));
  const auto total = to_number(rest);
  if (!first || !last || !total || *first > *last || *last >= *total) return {};
  return ContentRange{*first, *last + 1, *total};
}

std::chrono::milliseconds retry_after(const Response& response) {
  constexpr std::int64_t kDay = 86'400;
  const std::string header = response.header("retry-after");
  if (const auto seconds = to_number(header))
    return std::chrono::seconds(std::min<std::uint64_t>(*seconds, kDay));
  const std::time_t then = curl().curl_getdate(header.c_str(), nullptr);
  return std::chrono::seconds(std::clamp<std::int64_t>(then - std::time(nullptr), 0, kDay));
}

std::string next_page(const Response& response) {
  const std::string header = response.header("link");
  for (std::string_view rest = header; !rest.empty();) {
    take_until(rest, '<');
    const std::string_view url = take_until(rest, '>');
    if (take_until(rest, ',').find("next") != kNowhere) return std::string(url);
  }
  return {};
}

struct Xml::Parser {
  // No exception may pass through expat.
  template <class Step>
  static void guarded(void* data, const Step& step) {
    auto& self = *static_cast<Parser*>(data);
    try {
      if (!self.has_stopped) self.has_stopped = !step(self);
    } catch (const std::bad_alloc&) {
      self.has_stopped = true;
    }
    if (self.has_stopped) expat().XML_StopParser(self.parser.get(), XML_FALSE);
  }

  static void enter(void* data, const char* name, const char** /*attributes*/) {
    guarded(data, [&](Parser& self) {
      constexpr std::size_t kLongestPath = 200;
      (self.depth == 0 ? self.xml.root_ : self.path) += self.depth > 1 ? std::string("/") + name : name;
      ++self.depth;
      self.text = "";
      return self.path.size() <= kLongestPath;
    });
  }

  static void leave(void* data, const char* /*name*/) {
    guarded(data, [](Parser& self) {
      if (self.text) self.xml.leaves_.emplace_back(self.path, std::move(*self.text));
      self.text.reset();
      self.path.resize(--self.depth > 1 ? self.path.rfind('/') : 0);
      return true;
    });
  }

  static void add_text(void* data, const char* text, int size) {
    guarded(data, [&](Parser& self) {
      if (self.text) self.text->append(text, size);
      return true;
    });
  }

  static void refuse_doctype(void* data, const char* /*name*/, const char* /*system*/, const char* /*id*/,
                             int /*inner*/) {
    guarded(data, [](Parser&) { return false; });
  }

  std::unique_ptr<XML_ParserStruct, decltype(Expat::XML_ParserFree)> parser{expat().XML_ParserCreate(nullptr),
                                                                            expat().XML_ParserFree};
  Xml xml;
  std::string path;
  std::optional<std::string> text;  // of an element with no children so far
  int depth = 0;
  bool has_stopped = false;
};

std::optional<Xml> Xml::parse(std::string_view text) {
  // S3 sends spaces while it works.
  text = trimmed(text);
  if (!text.starts_with('<')) return {};
  Parser state;
  XML_Parser parser = state.parser.get();
  if (parser == nullptr) throw std::bad_alloc();
  expat().XML_SetUserData(parser, &state);
  expat().XML_SetElementHandler(parser, Parser::enter, Parser::leave);
  expat().XML_SetCharacterDataHandler(parser, Parser::add_text);
  expat().XML_SetStartDoctypeDeclHandler(parser, Parser::refuse_doctype);
  if (expat().XML_Parse(parser, text.data(), static_cast<int>(text.size()), 1) != XML_STATUS_OK) return {};
  return std::move(state.xml);
}

std::vector<std::string> Xml::all(std::string_view path) const {
  std::vector<std::string> texts;
  for (const auto& [where, text] : leaves_) {
    if (where == path) texts.push_back(text);
  }
  return texts;
}

std::string Xml::first(std::string_view path) const {
  const std::vector<std::string> texts = all(path);
  return texts.empty() ? "" : texts[0];
}

Complaint complaint_in(const Response& response) {
  Complaint complaint{.region = response.header("x-amz-bucket-region")};
  // The other elements can hold the request, with its token.
  if (const std::optional<Xml> xml = Xml::parse(response.text); xml && xml->root() == "Error") {
    return {xml->first("Code"), xml->first("Message"),
            complaint.region.empty() ? xml->first("Region") : complaint.region};
  }
  if (response.succeeded()) return {};
  complaint.code = response.header("x-error-code");
  complaint.message = response.header("x-error-message");
  const std::string_view text = trimmed(response.text);
  if (complaint.message.empty() && !text.starts_with('<')) complaint.message = text;
  return complaint;
}

bool may_pass(const Response& response, const Complaint& complaint) {
  constexpr int kStatuses[] = {408, 429, 500, 502, 503, 504};
  // The last two mean that the bytes were damaged on their way.
  constexpr std::string_view kCodes[] = {
      "RequestTimeout", "SlowDown",  "OperationAborted",           "ConditionalRequestConflict",
      "IncompleteBody", "BadDigest", "XAmzContentChecksumMismatch"};
  return response.succeeded() || std::ranges::count(kStatuses, response.status) != 0 ||
         std::ranges::count(kCodes, complaint.code) != 0;
}

std::optional<Page> s3_page(std::string_view xml, std::string_view prefix) {
  const std::optional<Xml> listing = Xml::parse(xml);
  if (!listing || listing->root() != "ListBucketResult") return {};
  const bool is_escaped = listing->first("EncodingType") == "url";
  Page page;
  for (const bool is_folder : {false, true}) {
    for (std::string& key : listing->all(is_folder ? "CommonPrefixes/Prefix" : "Contents/Key")) {
      if (is_escaped) std::ranges::replace(key, '+', ' ');
      add_entry(page, is_escaped ? unescape(key) : key, prefix, is_folder);
    }
  }
  if (listing->first("IsTruncated") != "true") return page;
  page.token = listing->first("NextContinuationToken");
  return page.token.empty() ? std::nullopt : std::optional(page);
}

std::optional<Page> hub_page(std::string_view json, std::string_view prefix) {
  using Event = io::JsonEvent;
  Page page;
  bool is_list = false;
  std::string key;
  Headers fields;
  const bool is_json = visit_json(json, [&](const Event& event) {
    is_list = is_list || (event.depth == 0 && event.kind == Event::kArray);
    if (event.depth == 2 && event.kind == Event::kKey) key = event.text;
    if (event.depth == 2 && event.kind == Event::kString) fields[key] = event.text;
    if (event.depth != 1 || event.kind != Event::kEnd) return;
    add_entry(page, fields["path"], prefix, fields["type"] == "directory");
    fields.clear();
  });
  return is_json && is_list ? std::optional(std::move(page)) : std::nullopt;
}

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == kNowhere;
}

std::string hub_commit(std::string_view json) {
  std::string commit;
  bool is_next = false;
  const bool is_json = visit_json(json, [&](const io::JsonEvent& event) {
    if (is_next && is_commit(event.text)) commit = event.text;
    is_next = event.depth == 1 && event.kind == io::JsonEvent::kKey && event.text == "sha";
  });
  return is_json ? commit : "";
}

}  // namespace keg::web
