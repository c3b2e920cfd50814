#include "tensorkeg/dlpack.hpp"
#include "values.hpp"

using namespace keg;
using namespace keg::capi;

namespace {

const Tensor& tensor_of(const keg_value* handle) { return value_of(handle, "tensor").as_tensor(); }

}  // namespace

keg_status keg_new_tensor(const char* dtype, const int64_t* shape, size_t rank, const void* data, size_t size,
                          keg_memory memory, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] {
    const std::optional<DType> type = DType::from_name(present(dtype, "dtype"));
    if (!type) throw Misuse{std::string("no dtype is called \"") + dtype + '"'};
    const Shape sizes(shape, array(shape, rank, "shape").data() + rank);
    const std::span<const std::byte> given = bytes(data, size, "data");
    if (memory == KEG_COPY) return Tensor::borrow(given, *type, sizes).clone();
    if (memory == KEG_BORROW) return Tensor::borrow(given, *type, sizes);
    if (memory != KEG_BORROW_WRITABLE)
      throw Misuse{"memory must be KEG_COPY, KEG_BORROW or KEG_BORROW_WRITABLE"};
    return Tensor::borrow(std::span(const_cast<std::byte*>(given.data()), size), *type, sizes);
  });
}

keg_status keg_from_dlpack(DLManagedTensorVersioned* tensor, keg_value** out, keg_error** error) {
  return giving(out, error, [&] {
    // The handle comes first: a failure after `from_dlpack` would run the deleter.
    auto handle = std::make_unique<keg_value>(Value());
    handle->edit() = from_dlpack(tensor);
    return handle.release();
  });
}

keg_status keg_to_dlpack(const keg_value* tensor, DLManagedTensorVersioned** out, keg_error** error) {
  return giving(out, error, [&] { return to_dlpack_versioned(tensor_of(tensor)); });
}

keg_status keg_tensor_info(const keg_value* tensor, const char** dtype, const int64_t** shape, size_t* rank,
                           keg_error** error) {
  return guarded(error, [&] {
    const Tensor& found = tensor_of(tensor);
    if (dtype != nullptr) *dtype = tensor->keep_dtype_name();
    offer(shape, found.shape().data());
    offer(rank, found.shape().size());
  });
}

keg_status keg_tensor_data(const keg_value* tensor, const void** data, size_t* size, keg_error** error) {
  return guarded(error, [&] {
    const std::span<const std::byte> found = tensor_of(tensor).bytes();
    *present(data, "data") = found.data();
    *present(size, "size") = found.size();
  });
}

keg_status keg_tensor_clone(const keg_value* tensor, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] { return tensor_of(tensor).clone(); });
}

keg_status keg_tensor_metadata(const keg_value* tensor, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] {
    Map metadata;
    for (const auto& [name, text] : tensor_of(tensor).attributes().metadata) metadata[name] = text;
    return metadata;
  });
}

keg_status keg_tensor_with_metadata(const keg_value* tensor, const keg_value* metadata, keg_value** out,
                                    keg_error** error) {
  return giving_value(out, error, [&] {
    Attributes attributes = tensor_of(tensor).attributes();
    attributes.metadata.clear();
    for (const auto& [name, text] : value_of(metadata, "metadata").as_map()) {
      if (name.is_int()) throw Misuse{"the keys of metadata must be strings"};
      attributes.metadata.emplace_back(name.text(), text.as_string());
    }
    return tensor_of(tensor).with_attributes(std::move(attributes));
  });
}

keg_status keg_tensor_slice(const keg_value* tensor, const keg_slice* slices, size_t count, keg_value** out,
                            keg_error** error) {
  return giving_value(out, error, [&] {
    std::vector<Slice> parts;
    for (const keg_slice& part : array(slices, count, "slices"))
      parts.push_back({part.start, part.stop, part.step});
    return tensor_of(tensor).slice(parts);
  });
}
