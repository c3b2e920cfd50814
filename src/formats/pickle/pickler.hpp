#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "formats/pickle/opcodes.hpp"
#include "tensorkeg/value.hpp"

namespace keg::formats::pickle {

/// Writes protocol 2, using only the opcodes that both libtorch and `torch.load(weights_only=True)` know.
class Pickler {
 public:
  /// The most bytes in an integer.
  static constexpr std::size_t kLongestInt = 255;

  explicit Pickler(const Limits& limits);

  void op(Op op);
  void boolean(bool value) { op(value ? Op::kNewTrue : Op::kNewFalse); }
  void integer(std::int64_t value);
  void text(std::string_view text);
  /// Null, a bool, an integer, a float, a string or bytes.
  void scalar(const Value& value);
  /// A tuple of integers.
  void shape(const Shape& sizes);

  /// Text, and a class or function, that are written once and referred to afterwards.
  void word(std::string_view text);
  void global(std::string_view module, std::string_view name);

  /// Calls `global` with all that is written before `end_call`.
  void begin_call(std::string_view module, std::string_view name);
  void end_call();
  /// Calls it with nothing.
  void call(std::string_view module, std::string_view name);

  /// Throws kLimit if a reader with the same limits would refuse the pickle.
  [[nodiscard]] std::string finish() &&;

 private:
  template <class T>
  void op(Op op, T argument);
  template <class Write>
  void once(std::string key, const Write& write);
  void check_size(std::uint64_t more) const;

  Limits limits_;
  std::string bytes_;
  std::uint64_t opcodes_ = 0;
  std::map<std::string, std::uint32_t> memo_;
};

}  // namespace keg::formats::pickle
