#include "store/web/http.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <exception>
#include <memory>

#include "core/cancel.hpp"
#include "core/once.hpp"
#include "core/retry.hpp"
#include "core/text.hpp"
#include "io/fork.hpp"
#include "store/web/libraries.hpp"
#include "store/web/replies.hpp"
#include "store/web/url.hpp"

namespace keg::web {
namespace {

constexpr std::size_t kMostErrorBytes = 16 << 10;
// A page of a listing takes under 4 MiB.
constexpr std::size_t kMostTextBytes = 64 << 20;

// The multi handle keeps the sockets, and lets a wait be cancelled.
struct Connection {
  std::unique_ptr<CURLM, decltype(Curl::curl_multi_cleanup)> multi{curl().curl_multi_init(),
                                                                   curl().curl_multi_cleanup};
  std::unique_ptr<CURL, decltype(Curl::curl_easy_cleanup)> easy{curl().curl_easy_init(),
                                                                curl().curl_easy_cleanup};
};

class Pool {
 public:
  static Pool& instance() {
    return once([] { return Pool(); });
  }

  Connection take() {
    std::unique_lock lock(mutex_);
    forget_parents();
    if (idle_.empty()) {
      lock.unlock();
      return {};
    }
    Connection last = std::move(idle_.back());
    idle_.pop_back();
    return last;
  }

  void give_back(Connection connection) {
    constexpr std::size_t kMostIdle = 32;
    const std::lock_guard lock(mutex_);
    forget_parents();
    if (idle_.size() < kMostIdle) idle_.push_back(std::move(connection));
  }

 private:
  // A forked child may neither use nor close them: either would write to its parent's sockets.
  void forget_parents() {
    if (birthplace_.is_here()) return;
    std::construct_at(&idle_);
    birthplace_ = {};
  }

  io::Mutex mutex_;
  io::Birthplace birthplace_;
  std::vector<Connection> idle_;
};

class Exchange {
 public:
  Exchange(const Request& request, const Subject& subject, const Receiver& receiver)
      : request_(request), subject_(subject), receiver_(receiver) {
    if (!connection_.multi || !connection_.easy) throw std::bad_alloc();
    configure();
    if (curl().curl_multi_add_handle(connection_.multi.get(), easy()) != CURLM_OK) throw std::bad_alloc();
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    if (connection_.multi) detach();
  }

  Response run() && {
    const CURLcode code = perform();
    if (thrown_) std::rethrow_exception(thrown_);
    // A server may refuse a body that is still being sent, and then hang up.
    const bool was_refused = response_.status >= 400 && sent_ < request_.body.size;
    if (code != CURLE_OK && !has_stopped_ && !was_refused) refuse_transport(code);
    char* redirect = nullptr;
    curl().curl_easy_getinfo(easy(), CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) response_.redirect = redirect;
    detach();
    Pool::instance().give_back(std::move(connection_));
    return std::move(response_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] CURL* easy() const { return connection_.easy.get(); }

  void detach() {
    curl().curl_multi_remove_handle(connection_.multi.get(), easy());
    curl().curl_easy_reset(easy());
  }

  template <class T>
  void set(CURLoption option, T value) {
    if (const CURLcode code = curl().curl_easy_setopt(easy(), option, value); code != CURLE_OK)
      refuse_transport(code);
  }

  // No exception may pass through libcurl.
  template <std::size_t (Exchange::*Step)(std::span<char>), std::size_t Abort>
  static std::size_t callback(char* data, std::size_t /*one*/, std::size_t size, void* exchange) {
    auto& self = *static_cast<Exchange*>(exchange);
    try {
      const std::size_t done = (self.*Step)({data, size});
      self.last_moved_ = Clock::now();
      return done;
    } catch (...) {
      self.thrown_ = std::current_exception();
      return Abort;
    }
  }

  void add_header(const std::string& line) {
    if (std::ranges::any_of(line, [](unsigned char c) { return c < ' '; })) {
      throw Error(Code::kInvalidArgument,
                  subject_.message("a setting has put a control character in the header " +
                                   line.substr(0, line.find(':'))));
    }
    curl_slist* longer = curl().curl_slist_append(headers_.get(), line.c_str());
    if (longer == nullptr) throw std::bad_alloc();
    if (!headers_) headers_.reset(longer);
  }

  void configure() {
    set(CURLOPT_ERRORBUFFER, cause_);
    set(CURLOPT_URL, request_.url.c_str());
    set(CURLOPT_PATH_AS_IS, 1L);
    set(CURLOPT_NOSIGNAL, 1L);
    // Speed comes from many connections, and HTTP/2's windows slow each.
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    set(CURLOPT_USERAGENT, "tensorkeg");
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    // Only speed depends on it, and libcurl before 7.62 refuses it.
    curl().curl_easy_setopt(easy(), CURLOPT_UPLOAD_BUFFERSIZE, 256L << 10);
    set(
        CURLOPT_SOCKOPTFUNCTION, +[](void*, curl_socket_t fd, curlsocktype) {
          // Megabytes that wait in the kernel for a slow link would look like a stall.
          const int most_unsent = 256 << 10;
          ::setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent, sizeof most_unsent);
          return ::fcntl(fd, F_SETFD, FD_CLOEXEC);
        });
#if LIBCURL_VERSION_NUM >= 0x075700
    // Ctrl-C then need not wait for a name to be resolved. An older libcurl refuses it.
    curl().curl_easy_setopt(easy(), CURLOPT_QUICK_EXIT, 1L);
#endif
    if (!request_.ca_bundle.empty()) {
      set(CURLOPT_CAINFO, request_.ca_bundle.c_str());
      set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    }
    set(CURLOPT_HEADERFUNCTION, &callback<&Exchange::take_header, 0>);
    set(CURLOPT_WRITEFUNCTION, &callback<&Exchange::take_body, 0>);
    set(CURLOPT_READFUNCTION, &callback<&Exchange::give_body, CURL_READFUNC_ABORT>);
    // libcurl starts again by itself if a kept connection has been closed.
    set(
        CURLOPT_SEEKFUNCTION, +[](void* exchange, curl_off_t offset, int) {
          static_cast<Exchange*>(exchange)->sent_ = offset;
          return CURL_SEEKFUNC_OK;
        });
    for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_SEEKDATA})
      set(data, this);
    set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    set(CURLOPT_NOBODY, request_.method == "HEAD" ? 1L : 0L);
    if (request_.method == "PUT" || request_.method == "POST") {
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request_.body.size));
      // libcurl would send a POST a second time unseen, which could start a second upload.
      set(CURLOPT_FRESH_CONNECT, request_.method == "POST" ? 1L : 0L);
    }
    add_header("Expect:");
    add_header("Accept-Encoding: identity");
    for (const auto& [name, value] : request_.headers) add_header(fmt::format("{}: {}", name, value));
    set(CURLOPT_HTTPHEADER, headers_.get());
  }

  std::size_t take_header(std::span<char> line) {
    if (!add_header_line({line.data(), line.size()}, response_))
      throw Error(Code::kIo, subject_.message("the server sends too many headers"));
    return line.size();
  }

  std::size_t take_body(std::span<char> data) {
    if (receiver_ && response_.succeeded()) {
      has_stopped_ = !receiver_(response_, std::as_bytes(data));
    } else if (response_.text.size() < (response_.succeeded() ? kMostTextBytes : kMostErrorBytes)) {
      response_.text.append(data.data(), data.size());
    } else if (response_.succeeded()) {
      throw Error(Code::kLimit,
                  subject_.message(fmt::format("the answer has more than {} bytes", kMostTextBytes)));
    } else {
      has_stopped_ = true;
    }
    return has_stopped_ ? 0 : data.size();
  }

  std::size_t give_body(std::span<char> room) {
    const std::size_t size = std::min<std::uint64_t>(room.size(), request_.body.size - sent_);
    if (size != 0) request_.body.read(sent_, std::as_writable_bytes(room.first(size)));
    sent_ += size;
    return size;
  }

  CURLcode perform() {
    const std::chrono::seconds patience(setting("TENSORKEG_STALL_SECONDS", 30));
    CURLM* multi = connection_.multi.get();
    for (int running = 1;;) {
      check_cancelled();
      if (curl().curl_multi_perform(multi, &running) != CURLM_OK) return CURLE_FAILED_INIT;
      if (running == 0) break;
      if (Clock::now() - last_moved_ > patience)
        throw TryAgain(subject_.message(fmt::format("nothing has moved for {} s", patience.count())),
                       ETIMEDOUT);
      // curl_multi_poll needs libcurl 7.66. This call returns at once if it has no descriptor, as while a
      // name is resolved, so it gets one that is never ready.
      curl_waitfd never{.fd = CURL_SOCKET_BAD, .events = CURL_WAIT_POLLIN, .revents = 0};
      curl().curl_multi_wait(multi, &never, 1, kWaitMilliseconds, nullptr);
    }
    int left = 0;
    const CURLMsg* end = curl().curl_multi_info_read(multi, &left);
    return end != nullptr ? end->data.result : CURLE_FAILED_INIT;
  }

  [[noreturn]] void refuse_transport(CURLcode code) const {
    const std::string message =
        subject_.message(cause_[0] != '\0' ? cause_ : curl().curl_easy_strerror(code));
    switch (code) {
      case CURLE_COULDNT_CONNECT:
        throw TryAgain(message, ECONNREFUSED);
      case CURLE_OPERATION_TIMEDOUT:
        throw TryAgain(message, ETIMEDOUT);
      case CURLE_GOT_NOTHING:
      case CURLE_PARTIAL_FILE:
      case CURLE_RECV_ERROR:
      case CURLE_SEND_ERROR:
        throw TryAgain(message, ECONNRESET);
      case CURLE_COULDNT_RESOLVE_HOST:
      case CURLE_COULDNT_RESOLVE_PROXY:
      case CURLE_SSL_CONNECT_ERROR:
        throw TryAgain(message);
      default:
        throw Error(code == CURLE_URL_MALFORMAT ? Code::kInvalidArgument : Code::kIo, message);
    }
  }

  const Request& request_;
  const Subject& subject_;
  const Receiver& receiver_;
  char cause_[CURL_ERROR_SIZE] = {};
  std::unique_ptr<curl_slist, decltype(Curl::curl_slist_free_all)> headers_{nullptr,
                                                                            curl().curl_slist_free_all};
  Connection connection_ = Pool::instance().take();
  Response response_;
  std::uint64_t sent_ = 0;
  bool has_stopped_ = false;
  Clock::time_point last_moved_ = Clock::now();
  std::exception_ptr thrown_;
};

}  // namespace

Body body_of(std::span<const std::byte> bytes) {
  return {bytes.size(), [bytes](std::uint64_t offset, std::span<std::byte> out) {
            std::memcpy(out.data(), bytes.data() + offset, out.size());
          }};
}

std::string Subject::without_secrets(std::string text) const {
  for (const std::string& secret : secrets) {
    for (const std::string& form : {secret, escape(secret), unescape(secret)}) {
      // Hiding a short one would only garble the text.
      for (std::size_t at = 0; form.size() > 3 && (at = text.find(form, at)) != std::string::npos; at += 3)
        text.replace(at, form.size(), "***");
    }
  }
  return text;
}

std::string Subject::message(std::string cause) const {
  constexpr std::size_t kMostShown = 600;
  return fmt::format("{}: cannot {}: {}", printable(name), action,
                     printable(without_secrets(std::move(cause)).substr(0, kMostShown)));
}

std::string usual_ca_bundle() { return variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}); }

std::string Response::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

Response send(const Request& request, const Subject& subject, const Receiver& receiver) {
  if (const std::string scheme = split_url(request.url).scheme; scheme != "http" && scheme != "https")
    throw Error(Code::kUnsupported, subject.message("it leads to an address that is neither http nor https"));
  return Exchange(request, subject, receiver).run();
}

void refuse(const Response& response, const Subject& subject, std::string_view advice) {
  const Complaint complaint = complaint_in(response);
  std::string cause = fmt::format("HTTP {} {}", response.status, response.reason);
  cause = trimmed(cause);
  for (const std::string& part : {complaint.code, complaint.message})
    cause += part.empty() ? "" : ": " + part;
  const std::string message = subject.message(cause) + std::string(advice);
  if (may_pass(response, complaint)) throw TryAgain(message, 0, retry_after(response));
  if (response.status == 401 || response.status == 403) throw Error(Code::kIo, message, EACCES);
  throw Error(Code::kIo, message);
}

}  // namespace keg::web
