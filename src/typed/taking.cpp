#include "tensorkeg/serial/taking.hpp"

#include <fmt/format.h>

#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "core/once.hpp"
#include "core/tensor.hpp"
#include "core/text.hpp"
#include "core/tree.hpp"
#include "engine/devices.hpp"

// Moving tensors into a typed value.
namespace keg::serial {
namespace {

bool can_refill(const Tensor& from, const Tensor& to) {
  return to.is_writable() && to.byte_size() != 0 && to.has_dtype_of(from) && to.shape() == from.shape();
}

}  // namespace

struct Taking::Pending {
  explicit Pending(const ReadOptions& options) : control(options) {}

  engine::Control control;
  std::vector<engine::Copy> copies;
  // Lazy tensors in the typed value, which get new memory.
  std::vector<Tensor*> lazy;
  // The typed value's own tensors that are filled, and from what.
  std::unordered_map<Tensor, Tensor, Tied, Tied> refilled;
  // All that has been given memory. Each repeat of a tied tensor takes more, though the file has it once.
  std::unordered_set<Tensor, Tied, Tied> seen;
  std::uint64_t repeated_bytes = 0;
};

Taking::Taking(Mode mode, const ReadOptions& options, Unmatched* unmatched)
    : mode_(mode), options_(options), unmatched_(unmatched) {}
Taking::~Taking() = default;

Taking::Pending& Taking::pending() {
  if (!pending_) pending_ = std::make_unique<Pending>(options_);
  return *pending_;
}

bool Taking::wants_memory(const Tensor& from) {
  if (from.is_lazy() && from.byte_size() != 0 && !pending().seen.insert(from).second) {
    std::uint64_t& repeated = pending_->repeated_bytes;
    if (from.byte_size() > options_.limits.max_inflated_bytes - repeated) {
      fail(Code::kLimit, "tied tensors would be copied to more than {} bytes (the limit max_inflated_bytes)",
           options_.limits.max_inflated_bytes);
    }
    repeated += from.byte_size();
  }
  // A row of a tensor that is being converted is in memory already.
  if (!is_rehearsal() || !from.is_lazy()) return true;
  skip();
  return false;
}

void Taking::fill(const Tensor& from, const Tensor& to) {
  if (from.byte_size() == 0) return;
  if (engine::is_plain_memory(from)) {
    std::memmove(to.data(), from.data(), from.byte_size());
  } else {
    pending().copies.push_back({from, Tensor::share(nullptr, to.data(), from.dtype(), from.shape())});
  }
}

void Taking::assign(const Value& from, Value& to) {
  to = from;
  if (mode_ == Mode::kConvert) return;
  replace_tensors(to, [&](Tensor& tensor) {
    if (!is_rehearsal()) return pending().lazy.push_back(&tensor);
    pending().seen.insert(tensor);
    skip();
  });
}

void Taking::assign(const Value& from, Tensor& to) {
  const Tensor& tensor = from.as_tensor();
  if (mode_ == Mode::kRefill && can_refill(tensor, to)) {
    // Members that are tied, and whose stored tensors are not, come apart.
    const auto [claim, is_first] = pending().refilled.emplace(to, tensor);
    if (is_first) pending_->copies.push_back({tensor, to});
    if (claim->second.is_tied_to(tensor)) return;
  }
  to = tensor;
  if (is_rehearsal()) {
    pending().seen.insert(tensor);
    skip();
  } else if (mode_ != Mode::kConvert) {
    pending().lazy.push_back(&to);
  }
}

void Taking::flush() {
  if (!pending_) return;
  is_reading_ = true;
  if (const std::vector<Tensor*> lazy = std::exchange(pending_->lazy, {}); !lazy.empty()) {
    engine::place(lazy, options_, pending_->control);
    engine::load(lazy, options_.verify, options_.mmap, pending_->control);
  }
  if (!pending_->copies.empty())
    engine::copy(std::exchange(pending_->copies, {}), options_.verify, pending_->control);
  is_reading_ = false;
}

Tensor Taking::rows_of(const Tensor& tensor) {
  if (tensor.shape().empty() || tensor.dtype().block_elements() != 1)
    mismatch(fmt::format("expected a sequence, found a {} tensor", describe(tensor)));
  // Rows with no elements take nothing in the file, and each is a value in memory.
  if (tensor.shape().size() > 1) {
    const auto count = static_cast<std::uint64_t>(tensor.shape()[0]);
    if (count > options_.limits.max_entries - rows_)
      fail(Code::kLimit, "tensors have more than {} rows (the limit max_entries)",
           options_.limits.max_entries);
    rows_ += count;
  }
  if (engine::is_plain_memory(tensor)) return tensor;
  if (!wants_memory(tensor)) --skipped_;
  const engine::Copy copy{tensor, Tensor::empty(tensor.dtype(), tensor.shape())};
  is_reading_ = true;
  engine::copy({&copy, 1}, options_.verify, pending().control);
  is_reading_ = false;
  return copy.to;
}

List Taking::sources() const {
  return pending_ ? List(pending_->seen.begin(), pending_->seen.end()) : List();
}

void Taking::expect_size(std::size_t expected, std::size_t found) {
  if (expected != found) mismatch(fmt::format("expected {} items, found {}", expected, found));
}

void Taking::mismatch(const std::string& cause) { throw Error(Code::kMismatch, cause); }

void Taking::explain_failure() const {
  try {
    throw;
  } catch (const Error& error) {
    if (is_reading_) throw;
    fail_at(path, error);
  } catch (const std::bad_alloc&) {
    fail_at(path, Error(Code::kLimit, "out of memory"));
  }
}

const ReadOptions& default_read_options() {
  return once([] { return ReadOptions(); });
}

void fail_at(const Path& path, const Error& error) {
  throw Error(error.code(), path.empty() ? error.what() : fmt::format("{}: {}", describe(path), error.what()),
              error.os_error());
}

}  // namespace keg::serial
