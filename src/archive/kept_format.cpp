#include "archive/kept_format.hpp"

#include <algorithm>

#include "archive/endpoints.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "formats/keg/keg.hpp"
#include "formats/recognise.hpp"
#include "store/access.hpp"

namespace keg::archive {
namespace {

// One of the same dtype and rank that takes a few bytes.
Tensor stand_in(const Tensor& tensor) {
  Shape shape = tensor.shape();
  for (std::int64_t& size : shape) size = std::min<std::int64_t>(size, 1);
  if (!shape.empty())
    shape.back() = std::min<std::int64_t>(tensor.shape().back(), tensor.dtype().block_elements());
  const Tensor small = Tensor::empty(tensor.dtype(), std::move(shape));
  std::fill_n(small.data(), small.byte_size(), std::byte{0});
  return with_attributes_of(tensor, small);
}

// Records are looked through, since a state dict's class is of no use to its file's readers.
bool is_alike(const Value& given, const Value& found) {
  const Value& a = unwrap(given);
  const Value& b = unwrap(found);
  if (a.kind() != b.kind()) return false;
  if (a.kind() == Value::Kind::kList || a.kind() == Value::Kind::kTuple)
    return std::ranges::equal(a.as_list(), b.as_list(), is_alike);
  if (a.kind() != Value::Kind::kMap) return true;
  return a.as_map().size() == b.as_map().size() && std::ranges::all_of(a.as_map(), [&](const Entry& entry) {
           const Value* twin = b.as_map().find(entry.key);
           return twin != nullptr && is_alike(entry.value, *twin);
         });
}

}  // namespace

const formats::Format* format_to_keep(const Output& output, const WriteOptions& options) {
  const Location* location = Output::Impl::location(output);
  if (location == nullptr || !options.format.empty() || formats::by_extension(location->name()) != nullptr)
    return nullptr;
  try {
    const std::optional<store::Occupant> old = store::occupant_of(*location);
    if (!old) return nullptr;
    const formats::Format* format = formats::format_of(*old->open());
    return format != &formats::native::kFormat ? format : nullptr;
  } catch (const Error& error) {
    if (error.code() == Code::kNotFound) return nullptr;
    if (error.os_error() != EACCES) throw;
    throw Error(error.code(),
                fmt::format("{}. To replace it whatever its format, give the option format=", error.what()),
                error.os_error());
  }
}

void expect_same_tree(const formats::Format& format, const Value& tree, const WriteOptions& options) {
  Value model = tree;
  replace_tensors(model, [](Tensor& tensor) { tensor = stand_in(tensor); });
  Bytes bytes;
  const std::unique_ptr<io::Target> target = io::buffer_target(bytes);
  format.write(model, {.drop_unsupported = options.drop_unsupported, .limits = options.limits},
               [&]() -> io::Target& { return *target; });
  target->commit();
  const io::ReaderPtr reader = io::memory_reader("the new file", {bytes.data()}, bytes.size());
  if (!is_alike(tree, format.open(reader, {.limits = options.limits})->tree())) {
    fail(Code::kUnsupported, "the {} format would not give this tree back with the same keys and nesting",
         format.name);
  }
}

Error as_kept(const formats::Format& format, const Error& refusal) {
  return {refusal.code(),
          fmt::format("the file there is in the {} format, which is kept unless the option format= "
                      "names one. But {}",
                      format.name, refusal.what())};
}

}  // namespace keg::archive
