#include "store/web/replies.hpp"

#include "core/text.hpp"
#include "fuzz/targets.hpp"
#include "store/web/url.hpp"

namespace keg::fuzz {
namespace {

// Lines of headers, an empty line, and a body.
bool read_reply(Data bytes) {
  std::string_view rest = as_text(bytes);
  web::Response response;
  for (std::string_view line = "-"; !line.empty() && !rest.empty();) {
    line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (!web::add_header_line(line, response)) return false;
  }
  response.text = rest;
  const auto range = web::content_range(response);
  require(!range || (range->begin < range->end && range->end <= range->total), "a range lies in its object");
  require(web::retry_after(response).count() >= 0, "a pause is not negative");
  web::may_pass(response, web::complaint_in(response));
  const std::string next = web::next_page(response);
  require(web::unescape(web::escape(next)) == next, "escapes are undone");
  require(Location::name_of(next).size() <= next.size(), "a name only leaves things out");
  const std::string commit = web::hub_commit(rest);
  require(commit.empty() || web::is_commit(commit), "a commit is hexadecimal");
  for (const auto& page : {web::s3_page(rest, "run/"), web::hub_page(rest, "run/")}) {
    if (!page) continue;
    for (const Store::Entry& entry : page->entries)
      require(!entry.name.empty() && entry.name != ".." && entry.name.find('/') == std::string::npos,
              "a name stays in its folder");
  }
  return response.status != 0;
}

std::vector<Bytes> reply_seeds() {
  std::vector<Bytes> seeds;
  for (const std::string_view reply : {
           "HTTP/1.1 206 Partial Content\nContent-Range: bytes 0-9/100\nETag: \"1\"\n\n0123456789",
           "HTTP/1.1 503 Slow Down\nRetry-After: Mon, 01 Jan 2035 00:00:00 GMT\n\n<?xml version=\"1.0\"?>"
           "<Error><Code>SlowDown</Code><Message>a &amp; b</Message><Region>eu</Region></Error>",
           "HTTP/1.1 200 "
           "OK\n\n<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>true</IsTruncated>"
           "<NextContinuationToken>t</NextContinuationToken><Contents><Key>run/a+%2B</Key></Contents>"
           "<CommonPrefixes><Prefix>run/b/</Prefix></CommonPrefixes></ListBucketResult>",
           "HTTP/1.1 200 OK\nLink: <https://me:pw@host/a?cursor=1>; rel=\"next\"\n\n"
           R"([{"type":"file","size":1,"path":"run/a"},{"type":"directory","path":"run/\u00e9"}])",
           "HTTP/1.1 200 OK\n\n{\"sha\":\"0123456789012345678901234567890123456789\"}",
       }) {
    seeds.emplace_back(as_bytes(reply).begin(), as_bytes(reply).end());
  }
  return seeds;
}

}  // namespace

Targets reply_targets() { return {{"reply", read_reply, reply_seeds}}; }

}  // namespace keg::fuzz
