#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tensorkeg/serial/algorithm.hpp"
#include "tensorkeg/serial/cursors.hpp"

/// Maps and sets.
namespace keg::serial {

template <class T>
concept Mapping = requires { typename T::mapped_type; };
template <class T>
concept Unordered = requires { typename T::hasher; };

template <class T>
struct KeyedEntry {
  using Type = typename T::key_type;
  static const auto& key(const auto& entry) { return entry; }
};
template <Mapping T>
struct KeyedEntry<T> {
  using Type = std::pair<typename T::key_type, typename T::mapped_type>;
  static const auto& key(const auto& entry) { return entry.first; }
};

/// Calls `use` with each entry of an unordered container in ascending order, until it returns false.
template <class T, class Use>
bool each_sorted(const T& container, Use use) {
  using Entry = typename T::value_type;
  // Only a container that can repeat a key has values to break ties with.
  constexpr bool kRepeats = requires(T& other, Entry entry) { *other.insert(std::move(entry)); };
  static_assert(std::totally_ordered<std::conditional_t<kRepeats, Entry, typename T::key_type>>,
                "keg: an unordered container is written in sorted order, so its keys need operator<=>");
  std::array<const Entry*, 256> few;
  std::vector<const Entry*> many(container.size() > few.size() ? container.size() : 0);
  const std::span entries(many.empty() ? few.data() : many.data(), container.size());
  std::transform(container.begin(), container.end(), entries.begin(),
                 [](const Entry& entry) { return &entry; });
  std::sort(entries.begin(), entries.end(), [](const Entry* a, const Entry* b) {
    if constexpr (kRepeats) {
      return *a < *b;
    } else {
      return KeyedEntry<T>::key(*a) < KeyedEntry<T>::key(*b);
    }
  });
  return std::all_of(entries.begin(), entries.end(), [&](const Entry* entry) { return use(*entry); });
}

/// Adds an entry. False if the container refuses it as a repeat.
template <class T>
bool add_entry(T& container, typename KeyedEntry<T>::Type&& entry) {
  const auto size = container.size();
  container.insert(container.end(), std::move(entry));
  return container.size() != size;
}

template <class T>
struct Builtin<T, Kind::kKeyed> {
  static constexpr Kind kKind = Kind::kKeyed;

  template <class Out>
  static bool write(Out& out, const T& container) {
    expect_maps<typename Out::Wire>();
    return out.count(container.size()) && nested(out, [&](Out& local) {
             const auto write_entry = [&](const auto& entry) { return local(entry); };
             if constexpr (Out::Wire::kSortedKeys && Unordered<T> && !Out::kMeasures) {
               return each_sorted(container, write_entry);
             } else {
               return std::all_of(container.begin(), container.end(), write_entry);
             }
           });
  }

  template <class In>
  static bool read(In& in, T& container) {
    expect_maps<typename In::Wire>();
    std::uint64_t count = 0;
    if (!in.count(count) || !in.can_hold(count, 1)) return false;
    container.clear();
    return nested(in, [&](In& local) {
      for (std::uint64_t i = 0; i < count; ++i) {
        typename KeyedEntry<T>::Type entry{};
        if (!local(entry)) return false;
        if (!add_entry(container, std::move(entry)))
          return local.fail(Code::kCorrupt, "entry {} repeats a key", i);
      }
      return true;
    });
  }

 private:
  template <class W>
  static constexpr void expect_maps() {
    static_assert(W::kHasMaps, "keg: the Plugin encoding has no maps or sets");
  }
};

}  // namespace keg::serial
