#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tensorkeg/toolchain.hpp"

namespace keg {

/// Specialise it where the compiler's names will not do. Each member may be left out.
///
///     template <> struct keg::Names<Activation> {
///       static constexpr keg::Named<Activation> kValues[] = {{Activation::kRelu, "relu"}};  // an enum's
///       static constexpr std::string_view kName = "activation";  // the type's, in a variant or as a base
///     };
///
/// The enumerators from -128 to 255 that `kValues` leaves out keep the names that they have in the source.
template <class T>
struct Names {};

template <class E>
struct Named {
  E value;
  std::string_view name;
};

/// Specialise it to say how a struct has changed. Each member may be left out.
///
///     template <> struct keg::History<State> {
///       static constexpr keg::Renamed kRenamed[] = {{"lr", "rate"}};
///       static constexpr std::string_view kRetired[] = {"momentum"};  // passed over on reading
///       static constexpr std::string_view kRequired[] = {"step"};     // an error if it is missing
///
///       static constexpr std::uint32_t kVersion = 2;                  // a struct with none has version 1
///       using Previous = StateV1;                                     // older versions are read as this
///       static State upgrade(StateV1 old);
///     };
///
/// `kRenamed` also serves the enumerators of an enum, and the alternatives of a variant.
template <class T>
struct History {};

/// A name that stored values may have, and the name now. List a thing's former names oldest first.
struct Renamed {
  std::string_view from;
  std::string_view to;
};

namespace serial {

template <class T>
concept Upgraded = requires { typename History<T>::Previous; };

template <class T>
constexpr std::uint32_t version_of() {
  if constexpr (requires { History<T>::kVersion; }) {
    static_assert(History<T>::kVersion >= 1, "keg: versions start at 1");
    return History<T>::kVersion;
  } else {
    return 1;
  }
}

template <class T>
constexpr void expect_sound_versions() {
  if constexpr (Upgraded<T>) {
    static_assert(version_of<typename History<T>::Previous>() < version_of<T>(),
                  "keg: a struct's kVersion must be above that of its Previous");
  }
}

template <class T>
constexpr std::span<const Renamed> renamed_in() {
  if constexpr (requires { History<T>::kRenamed; }) return History<T>::kRenamed;
  return {};
}

template <class T>
constexpr std::span<const std::string_view> retired_in() {
  if constexpr (requires { History<T>::kRetired; }) return History<T>::kRetired;
  return {};
}

template <class T>
constexpr std::span<const std::string_view> required_in() {
  if constexpr (requires { History<T>::kRequired; }) return History<T>::kRequired;
  return {};
}

}  // namespace serial
}  // namespace keg
