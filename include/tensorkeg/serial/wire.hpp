#pragma once

#include <bit>

#include "tensorkeg/toolchain.hpp"

static_assert(std::endian::native == std::endian::little, "tensorkeg needs a little-endian CPU");

namespace keg {
namespace serial {

/// The choices that make up an encoding. Each encoding overrides those in which it differs.
struct Rules {
  /// Counts are varints, not u64.
  static constexpr bool kVarintCounts = false;
  /// Rust's scalars: integers wider than a byte and enums are varints, and text is checked to be UTF-8.
  static constexpr bool kRustScalars = false;
  /// A string ends in a zero byte and has no count.
  static constexpr bool kTerminatedStrings = false;
  /// A struct of plain data keeps its padding.
  static constexpr bool kPaddedStructs = false;
  /// A struct begins with the number of its fields.
  static constexpr bool kFieldCounts = false;
  /// The items of a sequence are aligned.
  static constexpr bool kAlignedItems = false;
  /// Unordered containers are written in the order of their keys.
  static constexpr bool kSortedKeys = false;

  static constexpr bool kHasMaps = true;
  static constexpr bool kHasChoices = false;
  static constexpr bool kHasInt128 = false;
};

}  // namespace serial

/// The encodings. docs/serial.md gives their bytes.
namespace wire {

/// tensorkeg's own: deterministic, aligned for views, and open to fields that are added later.
struct Native : serial::Rules {
  static constexpr const char* kName = "Native";
  static constexpr bool kVarintCounts = true;
  static constexpr bool kFieldCounts = true;
  static constexpr bool kAlignedItems = true;
  static constexpr bool kSortedKeys = true;
  static constexpr bool kHasChoices = true;
  static constexpr bool kHasInt128 = true;
};

/// The values of Apache TVM's streams.
struct Tvm : serial::Rules {
  static constexpr const char* kName = "Tvm";
};

/// The buffers of Paddle's and TensorRT's plugins.
struct Plugin : serial::Rules {
  static constexpr const char* kName = "Plugin";
  static constexpr bool kTerminatedStrings = true;
  static constexpr bool kPaddedStructs = true;
  static constexpr bool kHasMaps = false;
};

/// The Rust crate oxicode in its standard configuration, as ToRSh uses it.
struct Oxicode : serial::Rules {
  static constexpr const char* kName = "Oxicode";
  static constexpr bool kVarintCounts = true;
  static constexpr bool kRustScalars = true;
  static constexpr bool kHasChoices = true;
  static constexpr bool kHasInt128 = true;
};

}  // namespace wire
}  // namespace keg
