#pragma once

#include <memory>
#include <string>

#include "support.hpp"
#include "tensorkeg/io.hpp"

// Inputs and outputs over Python's objects. _places.py chooses among them.
namespace keg::python {

/// An Input with its name, and whatever it refers to but does not own.
struct NamedInput {
  Input input;
  std::string name;
  std::shared_ptr<void> stream{};
};

/// The same for an Output.
struct NamedOutput {
  Output output;
  std::string name;
  std::shared_ptr<Sink> sink{};
};

/// Reads from any contiguous buffer, which is held for as long as the Input or its tensors refer to it.
Input buffer_input(nb::handle buffer);

/// Makes a `bytes` object. Only `take` and the destructor need the GIL.
class BytesSink final : public Sink {
 public:
  /// `guess` is the room to start with if the size is not told in advance. Room never written costs no
  /// memory.
  explicit BytesSink(std::uint64_t guess) : guess_(guess) {}

  void write(std::span<const std::byte> bytes) override;
  std::span<std::byte> offer_memory(std::uint64_t size) override;
  nb::object take();

 private:
  std::uint64_t guess_;
  nb::object whole_;
  std::span<std::byte> room_;
  std::size_t written_ = 0;
};

}  // namespace keg::python
