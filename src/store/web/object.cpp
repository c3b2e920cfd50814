#include "store/web/object.hpp"

#include <algorithm>
#include <cstring>

#include "core/bytes.hpp"
#include "core/retry.hpp"
#include "io/stash.hpp"
#include "store/web/replies.hpp"

namespace keg::web {
namespace {

// The request that finds an object's size brings its start too, which is what is read next.
constexpr std::uint64_t kFirstBytes = 64 << 10;

std::string range_of(std::uint64_t offset, std::uint64_t size) {
  return fmt::format("bytes={}-{}", offset, offset + size - 1);
}

class Object final : public Source {
 public:
  Object(Origin origin, const Response& first, io::ReaderPtr start, std::uint64_t size)
      : origin_(std::move(origin)),
        start_(std::move(start)),
        size_(size),
        validator_(first.header("etag").empty() ? "last-modified" : "etag"),
        version_(first.header(validator_)) {}

  std::uint64_t size() override { return size_; }
  [[nodiscard]] bool is_thread_safe() const override { return true; }
  [[nodiscard]] std::string version_tag() const override {
    return origin_.kind == Origin::kImmutable ? origin_.commit : version_;
  }

  void read(std::uint64_t offset, std::span<std::byte> out) override {
    if (fits(offset, out.size(), start_->size())) return start_->read(offset, out);
    const std::uint64_t end = offset + out.size();
    for (Backoff backoff; !out.empty();) {
      const std::size_t before = out.size();
      try {
        fetch(end - out.size(), out);
      } catch (const TryAgain& failure) {
        if (out.size() < before) backoff.reset();
        if (!out.empty()) backoff.wait(failure);
      }
    }
  }

 private:
  // Where the body starts in the object. Empty if it is none of the object, as with an error page.
  [[nodiscard]] std::optional<std::uint64_t> place_of(const Response& response) const {
    const std::string version = response.header(validator_);
    const bool is_pinned = origin_.kind != Origin::kImmutable && !version_.empty();
    const std::optional<ContentRange> range = content_range(response);
    if ((is_pinned && !version.empty() && version != version_) || (range && range->total != size_))
      io::fail_replaced(origin_.subject.name);
    if (range) return range->begin;
    const bool is_whole = response.status == 200 && to_number(response.header("content-length")) == size_;
    return is_whole ? std::optional<std::uint64_t>(0) : std::nullopt;
  }

  // Fills some of `out`, and takes that from its front.
  void fetch(std::uint64_t offset, std::span<std::byte>& out) const {
    Headers headers{{"range", range_of(offset, out.size())}};
    if (origin_.kind != Origin::kImmutable && validator_ == "etag" && !version_.starts_with("W/"))
      headers["if-match"] = version_;
    const std::size_t wanted = out.size();
    std::optional<std::uint64_t> at;
    std::string other;
    Response response = origin_.get(headers, [&](const Response& answer, std::span<const std::byte> bytes) {
      if (!at && other.empty()) at = place_of(answer);
      if (!at) return other.append(as_text(bytes)).size() < kFirstBytes;
      if (*at > offset) return false;
      const std::uint64_t skipped = std::min<std::uint64_t>(offset - *at, bytes.size());
      const std::size_t size = std::min(bytes.size() - skipped, out.size());
      std::memcpy(out.data(), bytes.data() + skipped, size);
      out = out.subspan(size);
      offset += size;
      *at += bytes.size();
      return skipped + size == bytes.size();
    });
    if (out.size() < wanted) return;
    if (response.status == 412 || response.status == 416 ||
        (!response.succeeded() && origin_.is_absent(response)))
      io::fail_replaced(origin_.subject.name);
    if (response.succeeded()) response.text = std::move(other);
    refuse(response, origin_.subject, response.succeeded() ? ", but not the bytes that were asked for" : "");
  }

  Origin origin_;
  io::ReaderPtr start_;
  std::uint64_t size_;
  std::string_view validator_;
  std::string version_;
};

}  // namespace

std::shared_ptr<Source> open_object(Origin origin) {
  for (Headers headers{{"range", range_of(0, kFirstBytes)}};; headers.clear()) {
    io::Stash stash(origin.subject.name);
    Response response = origin.get(headers, [&](const Response& answer, std::span<const std::byte> bytes) {
      stash.append(bytes);
      return answer.status != 206 || stash.size() <= kFirstBytes;
    });
    const std::optional<ContentRange> range = content_range(response);
    // An empty object has no range to give, and some servers do not tell the size.
    if (!headers.empty() && (response.status == 416 || (response.status == 206 && !range))) continue;
    if (!response.succeeded() && origin.is_absent(response)) return nullptr;
    if (!response.succeeded()) refuse(response, origin.subject);

    const io::ReaderPtr start = stash.finish();
    if (!range && start->size() < kFirstBytes) response.text = as_text(start->read(0, start->size()));
    const bool is_untagged = response.header("etag").empty();
    const bool is_object =
        range ? range->begin == 0 && range->end == start->size()
              : response.status == 200 &&
                    (!is_untagged || (origin.kind != Origin::kTagged && complaint_in(response).code.empty()));
    if (!is_object) refuse(response, origin.subject, ", but not the bytes that were asked for");
    return std::make_shared<Object>(std::move(origin), response, start, range ? range->total : start->size());
  }
}

}  // namespace keg::web
