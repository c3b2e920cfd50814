#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "tensorkeg/serial/sequences.hpp"

namespace keg::serial {

template <class T>
struct Builtin<T, Kind::kString> {
  static constexpr Kind kKind = Kind::kString;

  template <class Out>
  KEG_INLINE static bool write(Out& out, std::string_view text) {
    if constexpr (Out::Wire::kTerminatedStrings) {
      bool has_zero = false;
      if constexpr (Out::kInMemory) {
        if (!out.has_room(text.size() + 1)) return false;
        std::byte* at = out.advance(text.size() + 1);
        has_zero = copy_finding_zero(at, text);
        at[text.size()] = std::byte{0};
      } else {
        has_zero = !Out::kMeasures && text.find('\0') != std::string_view::npos;
        if (!has_zero) return out.bytes(text.data(), text.size()) && out.image('\0');
      }
      return KEG_LIKELY(!has_zero) ||
             out.fail(Code::kInvalidArgument, "a Plugin string cannot hold a zero byte");
    } else {
      if (Out::Wire::kRustScalars && !Out::kMeasures && !is_valid_utf8(text)) {
        return out.fail(Code::kInvalidArgument, "an Oxicode string must be UTF-8");
      }
      return Items<char, typename Out::Wire, true>::write(out, text);
    }
  }

  template <class In>
  KEG_INLINE static bool read(In& in, T& text) {
    using Characters = Items<char, typename In::Wire, false>;
    if constexpr (!In::Wire::kTerminatedStrings) {
      std::uint64_t size = 0;
      return in.count(size) && Characters::read(in, text, size) &&
             (!In::Wire::kRustScalars || is_valid_utf8(text) ||
              in.fail(Code::kCorrupt, "the string is not UTF-8"));
    } else if constexpr (In::kInMemory || View<T>) {
      static_assert(In::kInMemory, "keg: a view cannot point into a stream. Decode a vector or a string");
      const std::size_t size = find_zero_byte(in.medium.at, in.medium.remaining());
      if (size == in.medium.remaining()) return in.fail(Code::kTruncated, "the string has no terminator");
      return Characters::read(in, text, size) && (in.advance(1), true);
    } else {
      text.clear();
      for (char c = 0; in.image(c); text.push_back(c)) {
        if (c == 0) return true;
      }
      return false;
    }
  }
};

template <>
struct Builtin<const char*, Kind::kCString> {
  static constexpr Kind kKind = Kind::kCString;

  template <class Out>
  KEG_INLINE static bool write(Out& out, const char* text) {
    if (text == nullptr) return out.fail(Code::kInvalidArgument, "the C string is a null pointer");
    if constexpr (Out::Wire::kTerminatedStrings) {
      return out.bytes(text, std::strlen(text) + 1);
    } else {
      return out(std::string_view(text));
    }
  }

  template <class In>
  KEG_INLINE static bool read(In& in, const char*& text) {
    static_assert(In::Wire::kTerminatedStrings,
                  "keg: only Plugin strings have a terminator. Decode a std::string_view or a std::string");
    std::string_view view;
    if (!in(view)) return false;
    text = reinterpret_cast<const char*>(in.medium.at - view.size() - 1);
    return true;
  }
};

}  // namespace keg::serial
