#include "formats/torch/decoder.hpp"

#include <charconv>

#include "core/tensor.hpp"
#include "formats/torch/records.hpp"
#include "formats/torch/resolve.hpp"

namespace keg::formats::torch {

using pickle::Item;
using pickle::Object;

namespace {

constexpr std::string_view kUtils = "torch._utils.";

// A device that has no number in DLPack counts as the CPU.
Device device_at(std::string_view location) {
  const std::size_t colon = std::min(location.find(':'), location.size());
  const std::string_view type = location.substr(0, colon);
  Device device{type == "cuda" ? Device::kCuda : type == "mps" ? Device::kMetal : Device::kCpu};
  if (device.type != Device::kCpu && colon < location.size()) {
    std::from_chars(location.begin() + colon + 1, location.end(), device.index);
  }
  return device;
}

Tensor with(const Tensor& tensor, bool requires_grad, std::optional<Device> device = {}) {
  Attributes attributes = tensor.attributes();
  attributes.framework = Framework::kTorch;
  attributes.requires_grad = requires_grad;
  attributes.saved_on = device.value_or(attributes.saved_on);
  return tensor.with_attributes(std::move(attributes));
}

// OutputArchive names each nested archive's class __torch__.___torch_mangle_N.Module.
bool is_archive_class(std::string_view name) {
  constexpr std::string_view kMangled = "__torch__.___torch_mangle_";
  return name == "__torch__.Module" ||
         (name.starts_with(kMangled) && name.substr(name.find('.', kMangled.size()) + 1) == "Module");
}

}  // namespace

std::optional<StorageId> StorageId::of(Item id) {
  const ScalarType* type = type_of_class(id[1].global(), "Storage");
  // A key is a number. A long one, from the memo, would make each look-up slow.
  constexpr std::size_t kLongestKey = 256;
  if (id[0].text() != "storage" || type == nullptr || !id[2].is_text() || id[2].text().size() > kLongestKey)
    return {};
  const Item first = id[5][1];
  return StorageId{type, id[2].text(), id[3].text(),
                   first.kind == Item::kInt ? static_cast<std::uint64_t>(first.number) : 0};
}

const std::shared_ptr<engine::Blob>& Decoder::blob(const StorageId& id) {
  std::shared_ptr<engine::Blob>& blob = blobs_[id.key];
  if (!blob) blob = storages_.open(id.key, path());
  if (!blob) {
    fail(Code::kCorrupt, fmt::format("its storage {} is not in the file", quote(id.key)));
  }
  return blob;
}

std::shared_ptr<const Attributes> Decoder::attributes(const ScalarType& type, std::string_view location,
                                                      bool requires_grad) {
  Attributes wanted{.framework = Framework::kTorch,
                    .requires_grad = requires_grad,
                    .saved_on = device_at(location.substr(0, 32)),
                    .dtype_spelling = type.id == DType::kOpaque ? fmt::format("torch.{}", type.name) : ""};
  if (!last_attributes_ || *last_attributes_ != wanted) {
    last_attributes_ = std::make_shared<const Attributes>(std::move(wanted));
  }
  return last_attributes_;
}

// The arguments start with the storage, the offset, the sizes and the strides.
Decoder::Geometry Decoder::geometry(Item args, const ScalarType* type) {
  if (args[0].kind != Item::kPersistent) fail(Code::kCorrupt, "the tensor has no storage");
  const Item id = args[0].object->args;
  const auto storage = StorageId::of(id);
  if (!storage)
    fail(Code::kUnsupported, fmt::format("its kind of storage, {}, is unknown", quote(id[1].global())));
  auto shape = args[2].shape();
  auto strides = args[3].shape();
  if (args[1].kind != Item::kInt || args[1].number < 0 || !shape || !strides ||
      shape->size() != strides->size()) {
    fail(Code::kCorrupt, "the tensor's offset, sizes or strides are not possible");
  }
  return {*storage, type != nullptr ? type : storage->type, static_cast<std::uint64_t>(args[1].number),
          std::move(*shape), std::move(*strides)};
}

Tensor Decoder::view(Geometry geometry, bool requires_grad) {
  const ScalarType& type = *geometry.type;
  const std::shared_ptr<engine::Blob>& storage = blob(geometry.storage);
  // An offset that is too large stays too large, instead of wrapping around.
  const auto clamped = [&](std::uint64_t count) { return std::min(count, std::uint64_t{1} << 58); };
  const Tensor tensor = engine::lazy_tensor(
      storage, type.id == DType::kF4E2M1FN ? DType::kU8 : type.dtype(), std::move(geometry.shape),
      {.offset = clamped(geometry.storage.first) * geometry.storage.type->bytes +
                 clamped(geometry.offset) * type.bytes,
       .strides = std::move(geometry.strides),
       .big_endian = storages_.big_endian,
       .attributes = attributes(type, geometry.storage.location, requires_grad)});
  if (storages_.big_endian && type.id == DType::kOpaque && type.bytes > 1) {
    fail(Code::kUnsupported, fmt::format("big-endian torch.{} cannot be read", type.name));
  }
  return type.id == DType::kF4E2M1FN ? as_f4(tensor) : tensor;
}

std::optional<Value> Decoder::tensor(std::string_view function, const Object& object) {
  const Item args = object.args;
  if (const auto made = resolved_.find(args.list); made != resolved_.end()) return made->second;
  const bool has_dtype = function == "_rebuild_tensor_v3";
  const ScalarType* type = has_dtype ? type_of_global(args[6].global()) : nullptr;
  if (has_dtype && type == nullptr) return {};
  Tensor tensor = view(geometry(args, type), args[4].is_true());
  const Item flags = args[has_dtype ? 7 : 6];
  const bool conjugate = flags.find("conj").is_true();
  const bool negate = flags.find("neg").is_true();
  if (conjugate || negate) tensor = with_signs_changed(tensor, conjugate, negate);
  if (conjugate || negate || tensor.dtype() == DType::kF4E2M1FN) resolved_.emplace(args.list, tensor);
  return tensor;
}

std::optional<Value> Decoder::parameter(Item data, bool requires_grad, Item state) {
  Value value = inside(data);
  if (value.is_tensor()) value = with(value.as_tensor(), requires_grad);
  if (is_meta_tensor(value) && value.find({3}) != nullptr) value[3] = requires_grad;
  return with_attributes("torch.nn.Parameter", std::move(value), state);
}

// A tensor that has attributes, or is of a subclass: a function, the class, its arguments and the attributes.
std::optional<Value> Decoder::subclass(const Object& object) {
  const Item args = object.args;
  const std::string_view function = args[0].global();
  if (!function.starts_with(kUtils) || args[1].kind != Item::kGlobal || args[2].kind != Item::kTuple)
    return {};
  std::optional<Value> value =
      rebuilt(function.substr(kUtils.size()), Object{.callable = args[0], .args = args[2]});
  if (!value) return {};
  count_bytes(args[1].global().size());
  return with_attributes(std::string(args[1].global()), std::move(*value), args[3]);
}

std::optional<Value> Decoder::sparse(Item args) {
  const std::string_view layout = args[0].arguments_of("torch.serialization._get_layout")[0].text();
  const std::span<const std::string_view> names = sparse_parts(layout);
  const std::span<const Item> parts = args[1].items();
  if (names.empty() || parts.size() > names.size()) return {};
  Map map;
  for (std::size_t i = 0; i < parts.size(); ++i) map.insert(names[i], child(names[i], parts[i]));
  return Record{std::string(layout), std::move(map)};
}

std::optional<Value> Decoder::quantised(Item args) {
  Geometry where = geometry(args);
  const ScalarType& type = *where.type;
  const Item scheme = args[4];
  // The types that pack several values in a byte have sizes and strides that no DType here matches.
  if (type.kind != ScalarType::kQuantised || type.id == DType::kOpaque ||
      !scheme[0].global().starts_with("torch.per_")) {
    return {};
  }
  count_bytes(scheme[0].global().size());
  Map map;
  map.insert("values", view(std::move(where), false));
  map.insert("dtype", type.name);
  map.insert("qscheme", scheme[0].global().substr(std::string_view("torch.").size()));
  map.insert("scale", child("scale", scheme[1]));
  map.insert("zero_point", child("zero_point", scheme[2]));
  if (scheme.items().size() > 3) map.insert("axis", child("axis", scheme[3]));
  return Record{"torch.quantized", std::move(map)};
}

std::optional<Value> Decoder::rebuilt(std::string_view function, const Object& object) {
  const Item args = object.args;
  if (function == "_rebuild_tensor_v2" || function == "_rebuild_tensor_v3" || function == "_rebuild_tensor") {
    return tensor(function, object);
  }
  if (function == "_rebuild_parameter" || function == "_rebuild_parameter_with_state") {
    return parameter(args[0], args[1].is_true(), args[3]);
  }
  if (function == "_rebuild_meta_tensor_no_storage") return Record{std::string(kMetaTensor), inside(args)};
  if (function == "_rebuild_sparse_tensor") return sparse(args);
  if (function == "_rebuild_qtensor") return quantised(args);
  // Devices that have no storages, such as XLA's, save a copy.
  if (function == "_rebuild_device_tensor_from_cpu_tensor" ||
      function == "_rebuild_device_tensor_from_numpy" || function == "_rebuild_xla_tensor") {
    Value copy = inside(args[0]);
    if (copy.is_tensor())
      return with(copy.as_tensor(), args[3].is_true(), device_at(args[2].text().substr(0, 32)));
    return copy;
  }
  return {};
}

// What libtorch's pickler writes.
std::optional<Value> Decoder::script_value(std::string_view type, const Object& object) {
  const Item args = object.args;
  if (is_archive_class(type) && object.state.kind == Item::kDict) {
    return Record{std::string(kOrderedDict), inside(object.state)};
  }
  if (!type.starts_with("torch.jit._pickle.")) return {};
  if (type.ends_with(".restore_type_tag")) {
    // Nothing else would tell the type of an empty dict when it is written again.
    const std::string_view tag = args[1].text();
    const bool is_empty_dict = args[0].kind == Item::kDict && args[0].list->empty();
    if (is_empty_dict && tag != "Dict[str, Tensor]" && tag.size() < 32)
      return Record{std::string(tag), Map()};
    return inside(args[0]);
  }
  if (type.ends_with("list") && args[0].kind == Item::kList) return inside(args[0]);
  return {};
}

std::optional<Value> Decoder::known(std::string_view type, const Object& object) {
  const Item args = object.args;
  if (type.starts_with(kUtils)) return rebuilt(type.substr(kUtils.size()), object);
  if (type == "torch._tensor._rebuild_from_type_v2" || type == "torch._tensor._rebuild_from_type")
    return subclass(object);
  if (type == "torch.Size" && args[0].kind == Item::kTuple) return Record{"torch.Size", inside(args[0])};
  if (type == "torch.device" && args[0].is_text()) {
    count_bytes(args[0].text().size());
    const std::string index = args[1].kind == Item::kInt ? fmt::format(":{}", args[1].number) : "";
    return Record{"torch.device", std::string(args[0].text()) + index};
  }
  // Releases up to 0.4 saved these classes directly.
  if (type == "torch.nn.parameter.Parameter") {
    const Item state = object.state;
    if (state.items().size() == 5) return parameter(state[0], state[3].is_true(), {});
    if (args[0].kind != Item::kNone)
      return parameter(args[0], args[1].kind == Item::kNone || args[1].is_true(), {});
  }
  if (object.state[0].kind == Item::kPersistent && type_of_class(type, "Tensor") != nullptr) {
    return view(geometry(object.state), false);
  }
  if (auto value = script_value(type, object)) return value;
  return numpy::Decoder::known(type, object);
}

Value Decoder::global(std::string_view name) {
  if (const ScalarType* type = type_of_global(name)) return Record{"torch.dtype", type->name};
  return numpy::Decoder::global(name);
}

Value Decoder::persistent(Item id) {
  if (id[0].text() == "module") return inside(id[1].kind == Item::kGlobal ? id[1] : Item());
  const auto storage = StorageId::of(id);
  if (!storage) return numpy::Decoder::persistent(id);
  return bare_storage(*storage, id[5][2]);
}

Value Decoder::bare_storage(const StorageId& id, Item count) {
  const auto all = static_cast<std::int64_t>(blob(id)->size / id.type->bytes - id.first);
  return Record{"torch.Storage",
                view({id, id.type, 0, {count.kind == Item::kInt ? count.number : all}, {}}, false)};
}

}  // namespace keg::formats::torch
