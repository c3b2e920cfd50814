#include "formats/typed.hpp"

#include <algorithm>

namespace keg::formats {

void HeaderBudget::spend(std::uint64_t bytes) {
  if (!fits(spent_, bytes, limit_)) {
    const std::string problem =
        fmt::format("the headers take more than {} bytes (the limit max_header_bytes)", limit_);
    if (reader_ != nullptr) reader_->fail(Code::kLimit, "{}", problem);
    throw Error(Code::kLimit, problem);
  }
  spent_ += bytes;
}

std::size_t TypedReader::Medium::get(void* data, std::size_t size) const {
  std::copy_n(owner->bytes(size, what).begin(), size, static_cast<std::byte*>(data));
  return size;
}

std::span<const std::byte> TypedReader::bytes(std::uint64_t size, std::string_view what) {
  reader_->expect(offset(), size, what);
  budget_.spend(size);
  return cursor_.bytes(size, what);
}

std::shared_ptr<engine::Blob> TypedReader::blob(std::string name, std::uint64_t size) {
  auto blob = engine::make_blob(reader_, std::move(name), offset(), size);
  cursor_.skip(size);
  return blob;
}

void TypedReader::expect_end(std::string_view after) const {
  if (remaining() != 0)
    reader_->fail(Code::kCorrupt, "{} bytes follow {}, at offset {}", remaining(), after, offset());
}

serial::TensorType TypedReader::checked(std::string_view name,
                                        const std::function<serial::TensorType()>& check) const {
  try {
    return check();
  } catch (const Error& error) {
    engine::make_blob(reader_, std::string(name), 0, 0)->fail(error.code(), error.what());
  }
}

Tensor typed_tensor(std::shared_ptr<engine::Blob> blob, serial::TensorType type) {
  engine::View view;
  if (type.attributes != Attributes{})
    view.attributes = std::make_shared<Attributes>(std::move(type.attributes));
  return engine::lazy_tensor(std::move(blob), type.dtype, std::move(type.shape), std::move(view));
}

std::function<std::string(const Named&)> objects_to_dtype(std::function<void(const Tensor&)> describe) {
  return [describe = std::move(describe)](const Named& one) {
    try {
      describe(one.tensor);
      return std::string();
    } catch (const Error&) {
      return "the dtype " + one.tensor.dtype().name();
    }
  };
}

}  // namespace keg::formats
