#include "store/s3/upload.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <list>
#include <thread>
#include <utility>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "core/cancel.hpp"
#include "core/text.hpp"
#include "io/cores.hpp"
#include "io/memory.hpp"
#include "io/stash.hpp"
#include "store/s3/multipart.hpp"

namespace keg::s3 {
namespace {

constexpr std::uint64_t kMiB = 1 << 20;
constexpr std::size_t kMostParts = 10'000;
constexpr std::uint64_t kMostInFlight = 32;

// A part has to be kept until the store has it, to be sent again after a failure.
class Part {
 public:
  void start(std::uint64_t capacity, bool in_memory, const std::string& name) {
    capacity_ = capacity;
    size_ = crc_ = 0;
    file_.reset();
    if (in_memory) {
      memory_ = buffer_.get(capacity);
    } else {
      buffer_ = {};
      file_.emplace(name, 0);
    }
  }

  [[nodiscard]] std::uint64_t room() const { return capacity_ - size_; }

  void append(std::span<const std::byte> bytes) {
    file_ ? file_->append(bytes)
          : static_cast<void>(std::memcpy(&memory_[size_], bytes.data(), bytes.size()));
    crc_ = codec::crc32c(bytes, crc_);
    size_ += bytes.size();
  }

  [[nodiscard]] Payload payload() const {
    if (!file_) return {web::body_of(memory_.first(size_)), crc_};
    return {{size_, [this](std::uint64_t offset, std::span<std::byte> out) { file_->read(offset, out); }},
            crc_};
  }

 private:
  io::Buffer buffer_;
  std::span<std::byte> memory_;
  std::optional<io::Stash> file_;
  std::uint64_t capacity_ = 0;
  std::uint64_t size_ = 0;
  std::uint32_t crc_ = 0;
};

class PartSender {
 public:
  PartSender(std::shared_ptr<Client> client, std::string key, const UploadOptions& options)
      : client_(std::move(client)), key_(std::move(key)), options_(options) {
    start_part();
  }
  PartSender(const PartSender&) = delete;
  PartSender& operator=(const PartSender&) = delete;
  ~PartSender() {
    // A part that the store is still working on can outlast the abort, so they get some time to arrive.
    std::unique_lock lock(mutex_);
    const bool one_failed =
        std::ranges::any_of(flights_, [](const Flight& one) { return one.has_ended && one.failure; });
    one_ended_.wait_for(lock, std::chrono::seconds(one_failed ? 5 : 1), [&] {
      return std::ranges::all_of(flights_,
                                 [](const Flight& one) { return one.has_ended || !one.thread.joinable(); });
    });
    lock.unlock();
    must_stop_ = true;
    for (Flight& flight : flights_) {
      if (flight.thread.joinable()) flight.thread.join();
    }
  }

  void write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      if (part_.room() == 0) {
        launch();
        start_part();
      }
      const std::size_t size = std::min<std::uint64_t>(bytes.size(), part_.room());
      part_.append(bytes.first(size));
      bytes = bytes.subspan(size);
    }
  }

  void commit() {
    if (!multipart_) return put_object(*client_, key_, part_.payload());
    launch();
    wait_until_under(1);
    multipart_->complete(entries_);
  }

 private:
  struct Flight {
    Part part;
    std::size_t index = 0;
    std::thread thread{};
    std::string entry{};
    std::exception_ptr failure{};
    bool has_ended = false;
  };

  [[nodiscard]] std::string name() const { return client_->subject(key_, "").name; }

  // Parts that the budget has no room for wait in temporary files, of 4 GiB in all or else three parts.
  void start_part() {
    if (entries_.size() == kMostParts)
      fail(Code::kLimit, "{}: it needs more than {} parts", printable(name()), kMostParts);
    const std::uint64_t size = part_size(options_.expected_size, entries_.size());
    const bool in_memory = options_.memory_budget / size > 4;
    wait_until_under(in_memory ? std::min(options_.memory_budget / size, kMostInFlight + 1)
                               : std::clamp<std::uint64_t>(4096 * kMiB / size, 3, kMostInFlight / 2));
    part_.start(size, in_memory, name());
  }

  void launch() {
    if (!multipart_) multipart_.emplace(client_, key_).begin();
    Flight& flight = flights_.emplace_back(Flight{std::exchange(part_, {}), entries_.size()});
    entries_.emplace_back();
    flight.thread = std::thread([this, &flight] {
      try {
        io::unpin();
        const std::function<bool()> cancelled = [this] { return must_stop_.load(); };
        const CancelScope scope(cancelled);
        flight.entry = multipart_->put_part(static_cast<int>(flight.index + 1), flight.part.payload());
      } catch (...) {
        flight.failure = std::current_exception();
      }
      const std::lock_guard lock(mutex_);
      flight.has_ended = true;
      one_ended_.notify_one();
    });
  }

  // The memory of a part that has arrived serves for the next.
  void wait_until_under(std::size_t most) {
    while (true) {
      std::unique_lock lock(mutex_);
      const auto ended = std::ranges::find_if(flights_, &Flight::has_ended);
      if (ended == flights_.end()) {
        if (flights_.size() < most) return;
        one_ended_.wait_for(lock, std::chrono::milliseconds(kWaitMilliseconds));
        lock.unlock();
        check_cancelled();
        continue;
      }
      lock.unlock();
      if (ended->failure) std::rethrow_exception(ended->failure);
      ended->thread.join();
      entries_[ended->index] = std::move(ended->entry);
      part_ = std::move(ended->part);
      flights_.erase(ended);
    }
  }

  std::shared_ptr<Client> client_;
  std::string key_;
  UploadOptions options_;
  Part part_;
  std::optional<Multipart> multipart_;
  std::vector<std::string> entries_;
  std::list<Flight> flights_;
  std::atomic<bool> must_stop_{false};
  std::mutex mutex_;
  std::condition_variable one_ended_;
};

class S3Upload final : public Upload {
 public:
  explicit S3Upload(std::unique_ptr<PartSender> sender) : sender_(std::move(sender)) {}
  S3Upload(const S3Upload&) = delete;
  S3Upload& operator=(const S3Upload&) = delete;
  // A forked child has none of the threads, and must not abort its parent's upload.
  ~S3Upload() override {
    if (!birthplace_.is_here()) static_cast<void>(sender_.release());  // NOLINT(bugprone-unused-return-value)
  }

  void write(std::span<const std::byte> bytes) override { sender_->write(bytes); }
  void commit() override { sender_->commit(); }

 private:
  std::unique_ptr<PartSender> sender_;
  io::Birthplace birthplace_;
};

}  // namespace

std::uint64_t part_size(std::uint64_t expected_size, std::size_t index) {
  constexpr std::uint64_t kLargest = 5 * 1024 * kMiB;
  // Headers and padding come on top of what is expected, and sizes double from there on if that was wrong.
  constexpr std::size_t kPlanned = 8000;
  const std::uint64_t first = std::clamp(round_up(expected_size / kPlanned, kMiB), 8 * kMiB, kLargest);
  const std::size_t doublings =
      expected_size == 0 ? index / 1000 : (std::max(index, kPlanned + 500) - kPlanned - 500) / 40;
  return std::min(first << std::min<std::size_t>(doublings, 10), kLargest);
}

std::unique_ptr<Upload> start_upload(std::shared_ptr<Client> client, std::string key,
                                     const UploadOptions& options) {
  return std::make_unique<S3Upload>(std::make_unique<PartSender>(std::move(client), std::move(key), options));
}

}  // namespace keg::s3
