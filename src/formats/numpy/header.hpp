#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "formats/numpy/descr.hpp"

namespace keg::formats::numpy {

inline constexpr std::string_view kMagic = "\x93NUMPY";

/// What comes before an array's data in a .npy file.
struct Header {
  /// Empty for an array of Python objects, whose data is a pickle.
  std::optional<Element> element;
  Shape shape;
  bool fortran_order = false;
  std::uint64_t data_size = 0;  ///< 0 for objects.
};

/// Gives the input's next bytes, which stay valid until the next call.
using Take = std::function<std::string_view(std::uint64_t size)>;

/// `name` is the array's, if it has one. Throws kCorrupt, kUnsupported or kLimit.
Header read_header(const io::Reader& file, std::string_view name, const Take& take, const Limits& limits);

/// "" if a .npy file can hold the tensor, and otherwise what it cannot.
std::string objection_to(const Tensor& tensor);

/// The header of a tensor to which there is no objection. Its size is a multiple of 64.
std::string header_of(const Tensor& tensor, const Limits& limits);

}  // namespace keg::formats::numpy
