// C++ calls that the Python package does not have, for ctypes.
#include "tensorkeg/archive.hpp"
#include "tensorkeg/dlpack.hpp"
#include "tensorkeg/floats.hpp"

namespace {

template <class Small>
bool convert_as(const keg::Tensor& patterns, float* widened, const float* floats, std::size_t count,
                void* rounded) {
  if (patterns.dtype() != keg::DType::of<Small>()) return false;
  for (const Small value : patterns.values<const Small>()) *widened++ = value;
  for (std::size_t i = 0; i < count; ++i) static_cast<Small*>(rounded)[i] = Small(floats[i]);
  return true;
}

template <class... Small>
bool convert_any(const auto&... arguments) {
  return (convert_as<Small>(arguments...) || ...);
}

}  // namespace

extern "C" {

void* load_as_dlpack(const char* path, bool versioned) {
  const keg::Tensor tensor = keg::load(path).as_tensor();
  if (versioned) return keg::to_dlpack_versioned(tensor);
  return keg::to_dlpack(tensor);
}

void save_dlpack(const char* path, void* managed, bool versioned) {
  keg::save(path,
            versioned ? keg::from_dlpack(static_cast<DLManagedTensorVersioned*>(managed))
                      : keg::from_dlpack(static_cast<DLManagedTensor*>(managed)),
            {.durable = false});
}

/// Widens the file's tensor, and rounds `floats` to its dtype.
bool convert_floats(const char* path, float* widened, const float* floats, std::size_t count, void* rounded) {
  return convert_any<keg::F16, keg::BF16, keg::F8E3M4, keg::F8E4M3, keg::F8E4M3B11FNUZ, keg::F8E4M3FN,
                     keg::F8E4M3FNUZ, keg::F8E5M2, keg::F8E5M2FNUZ, keg::F8E8M0FNU>(
      keg::load(path).as_tensor(), widened, floats, count, rounded);
}
}
