#pragma once

#include <cstddef>
#include <type_traits>
#include <vector>

#include "tensorkeg/io.hpp"

namespace keg::serial {

/// Gives a contiguous range of numbers `count` items, all of which the caller is about to write.
template <class R>
void resize_to_overwrite(R& range, std::size_t count) {
  using T = typename R::value_type;
  if constexpr (requires { range.reserve(range.capacity()); }) {
    if (count > range.capacity()) {
      range.clear();
      range.reserve(count);
      prefer_huge_pages({reinterpret_cast<std::byte*>(range.data()), count * sizeof(T)});
    }
  }
#if defined(__GLIBCXX__) && !defined(_GLIBCXX_DEBUG) && !defined(_GLIBCXX_SANITIZE_VECTOR)
  // resize would fill the memory with zeros, on one thread, which takes half as long as reading it. No
  // standard call leaves that out. libstdc++'s three pointers are part of its ABI, and a C cast may reach
  // their class.
  if constexpr (std::is_same_v<R, std::vector<T>> && std::is_trivially_copyable_v<T>) {
    auto& pointers = ((std::_Vector_base<T, std::allocator<T>>&)range)._M_impl;
    pointers._M_finish = pointers._M_start + count;
    return;
  }
#endif
  range.resize(count);
}

}  // namespace keg::serial
