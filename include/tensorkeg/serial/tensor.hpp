#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "tensorkeg/serial.hpp"
#include "tensorkeg/tensor.hpp"

#pragma GCC visibility push(default)
/// Makes `keg::Tensor` a typed value: a tensor blob in Tvm, a SerializableTensor in Oxicode, and a tensor
/// with its attributes in Native. Unlike serial.hpp, it needs the library.
///
/// A tensor to encode must be in CPU memory, and is copied first unless it is dense. A decoded one owns its
/// bytes.
namespace keg {
namespace serial {

/// All of a tensor but its bytes.
struct TensorType {
  DType dtype;
  Shape shape;
  Attributes attributes{};
};

/// What comes before the bytes in TVM's tensor blob.
struct TvmHeader {
  static constexpr std::uint64_t kMagic = 0xDD5E40F096B4A13F;
  Device device{};
  std::uint8_t code = 0;
  std::uint8_t bits = 0;
  std::uint16_t lanes = 1;
  Shape shape{};
  std::uint64_t byte_size = 0;
};

/// What comes after the bytes in ToRSh's SerializableTensor.
struct TorshTrailer {
  std::vector<std::uint64_t> shape{};
  std::string dtype{};
  std::variant<std::monostate, std::uint64_t, std::uint64_t, std::uint64_t> device{};
  std::uint64_t element_size = 0;
};

struct NativeHeader {
  std::string dtype{};
  Shape shape{};
  Attributes attributes{};
};

/// These throw kUnsupported for a tensor that the encoding cannot hold.
TvmHeader tvm_header(const Tensor& tensor);
TorshTrailer torsh_trailer(const Tensor& tensor);

/// These throw unless the description is of a possible tensor, with that many bytes.
TensorType checked_type(const TvmHeader& header);
TensorType checked_type(const TorshTrailer& trailer, std::uint64_t byte_size);
TensorType checked_type(const NativeHeader& header, std::uint64_t byte_size);

/// A new tensor with a copy of `bytes`.
Tensor copy_tensor(TensorType type, std::span<const std::byte> bytes);

}  // namespace serial

template <>
struct Serializer<serial::TvmHeader> {
  static bool write(auto& out, const serial::TvmHeader& header) {
    return out(header.kMagic, std::uint64_t{0}, header.device, static_cast<std::int32_t>(header.shape.size()),
               header.code, header.bits, header.lanes, raw(header.shape), header.byte_size);
  }

  static bool read(auto& in, serial::TvmHeader& header) {
    std::uint64_t magic = 0;
    std::uint64_t reserved = 0;
    std::uint32_t rank = 0;
    return in(magic) && (magic == header.kMagic || in.fail(Code::kCorrupt, "this is not a TVM tensor")) &&
           in(reserved, header.device, rank) &&
           (rank <= 64 || in.fail(Code::kCorrupt, "expected a rank of at most 64, found {}", rank)) &&
           in(header.code, header.bits, header.lanes, raw(header.shape, rank), header.byte_size);
  }
};

template <>
struct Serializer<Tensor> {
  template <class Out>
  static bool write(Out& out, const Tensor& tensor) {
    const auto data = [&] {
      if constexpr (Out::kMeasures) {
        return out.bytes(nullptr, tensor.byte_size());
      } else {
        const Tensor dense = tensor.is_dense() ? tensor : tensor.clone();
        return out(raw(dense.bytes()));
      }
    };
    if constexpr (kIs<Out, wire::Tvm>) {
      return out(serial::tvm_header(tensor)) && data();
    } else if constexpr (kIs<Out, wire::Oxicode>) {
      const serial::TorshTrailer trailer = serial::torsh_trailer(tensor);
      return out.count(tensor.byte_size()) && data() && out(trailer);
    } else {
      static_assert(kIs<Out, wire::Native>,
                    "keg: the Plugin encoding has no tensors. Use keg::raw on its values");
      return out(serial::NativeHeader{tensor.dtype().name(), tensor.shape(), tensor.attributes()}) &&
             out.count(tensor.byte_size()) && data();
    }
  }

  template <class In>
  static bool read(In& in, Tensor& tensor) {
    std::conditional_t<In::kInMemory, std::span<const std::byte>, std::vector<std::byte>> bytes;
    serial::TensorType type;
    if constexpr (kIs<In, wire::Tvm>) {
      serial::TvmHeader header;
      if (!in(header)) return false;
      type = serial::checked_type(header);
      if (!in(raw(bytes, header.byte_size))) return false;
    } else if constexpr (kIs<In, wire::Oxicode>) {
      serial::TorshTrailer trailer;
      if (!in(bytes, trailer)) return false;
      type = serial::checked_type(trailer, bytes.size());
    } else {
      static_assert(kIs<In, wire::Native>,
                    "keg: the Plugin encoding has no tensors. Use keg::raw on its values");
      serial::NativeHeader header;
      if (!in(header, bytes)) return false;
      type = serial::checked_type(header, bytes.size());
    }
    tensor = serial::copy_tensor(std::move(type), bytes);
    return true;
  }

 private:
  template <class Cursor, class W>
  static constexpr bool kIs = std::is_same_v<typename Cursor::Wire, W>;
};

}  // namespace keg
#pragma GCC visibility pop
