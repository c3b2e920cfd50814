#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "tensorkeg/serial/structs.hpp"

/// Standard types that stand for one other value: smart pointers, times and paths.
namespace keg::serial {

inline constexpr std::uint32_t kMostNestedPointers = 1024;

template <class T>
using Pointee = std::remove_const_t<typename T::element_type>;

template <class T>
inline constexpr bool kHasOwnDeleter = false;
template <template <class...> class Pointer, class E, class Deleter>
inline constexpr bool kHasOwnDeleter<Pointer<E, Deleter>> = !std::is_same_v<Pointer<E, Deleter>, Pointer<E>>;

template <class T>
constexpr void expect_whole_pointee() {
  static_assert(!std::is_polymorphic_v<Pointee<T>> || std::is_final_v<Pointee<T>>,
                "keg: a pointer to a polymorphic class would lose the derived part. Hold a std::variant, "
                "or mark the class final");
}

/// The object to read into. One that others may share is left alone.
template <class T>
Pointee<T>& own_pointee(T& pointer) {
  expect_whole_pointee<T>();
  if constexpr (!std::is_copy_constructible_v<T> && !std::is_const_v<typename T::element_type>) {
    if (pointer) return *pointer;
  }
  static_assert(!kHasOwnDeleter<T>,
                "keg: a unique_ptr with a deleter of its own cannot be given an object from new");
  auto* made = new Pointee<T>{};
  pointer.reset(made);
  return *made;
}

template <class T>
struct Builtin<T, Kind::kOwner> {
  static constexpr Kind kKind = Kind::kOwner;

  template <class Out>
  static bool write(Out& out, const T& pointer) {
    expect_choices<typename Out::Wire>();
    expect_whole_pointee<T>();
    if (!out(pointer != nullptr)) return false;
    if (!pointer) return true;
    if constexpr (Out::kMeasures) {
      // Measuring has no limit of depth, and a cycle has no end.
      if (out.medium.pointers++ == kMostNestedPointers)
        return out.fail(Code::kLimit, "pointers form a cycle, or a chain of more than {}",
                        kMostNestedPointers);
      return nested(out, [&](Out& local) { return local(*pointer); }) && (--out.medium.pointers, true);
    } else {
      return nested(out, [&](Out& local) { return local(*pointer); });
    }
  }

  template <class In>
  static bool read(In& in, T& pointer) {
    expect_choices<typename In::Wire>();
    bool present = false;
    if (!in(present)) return false;
    if (!present) return pointer.reset(), true;
    return nested(in, [&](In& local) { return local(own_pointee(pointer)); });
  }
};

template <class T>
struct Builtin<T, Kind::kDuration> {
  static constexpr Kind kKind = Kind::kDuration;

  static bool write(auto& out, const T& duration) { return out(duration.count()); }
  static bool read(auto& in, T& duration) {
    typename T::rep count{};
    return in(count) && (duration = T(count), true);
  }
};

template <class T>
struct Builtin<T, Kind::kTimePoint> {
  static constexpr Kind kKind = Kind::kTimePoint;

  static bool write(auto& out, const T& time) { return out(time.time_since_epoch()); }
  static bool read(auto& in, T& time) {
    typename T::duration since{};
    return in(since) && (time = T(since), true);
  }
};

template <class T>
struct Builtin<T, Kind::kPath> {
  static constexpr Kind kKind = Kind::kPath;

  static bool write(auto& out, const T& path) { return out(path.native()); }
  static bool read(auto& in, T& path) {
    typename T::string_type text;
    return in(text) && (path = std::move(text), true);
  }
};

}  // namespace keg::serial
