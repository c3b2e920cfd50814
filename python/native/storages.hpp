#pragma once

#include <string_view>
#include <vector>

#include "support.hpp"
#include "tensorkeg/value.hpp"

// A reference keeps a torch storage alive, but not its bytes: share_memory_ and resize_ move them, and free
// the old ones. Whatever views them for longer than one call has to look before each use.
namespace keg::python {

/// Storages, and where their bytes were. Copying and destroying it need the GIL.
class Storages {
 public:
  struct Seen {
    nb::object storage;
    const std::byte* begin;
    std::int64_t size;
  };

  void add(Seen seen) { seen_.push_back(std::move(seen)); }
  void add(const Storages& others) { seen_.insert(seen_.end(), others.seen_.begin(), others.seen_.end()); }
  /// Forgets those that none of the buffers lies in.
  void keep_those_under(std::span<const std::span<const std::byte>> buffers);

  [[nodiscard]] bool empty() const { return seen_.empty(); }
  /// Throws kInvalidArgument if any has moved. `file` starts the message, unless it is empty.
  void check(std::string_view file = {}) const;

 private:
  std::vector<Seen> seen_;
};

/// A tree that outlasts the call that converted it. Converting it again checks its storages.
struct Held {
  Value tree;
  Storages storages;
};

}  // namespace keg::python
