#include "formats/numpy/decoder.hpp"

#include <algorithm>

#include "core/tensor.hpp"

namespace keg::formats::numpy {

using pickle::Item;

namespace {

// The parts of a pickled dtype's state.
enum : std::size_t { kOrder = 1, kSubarray, kNames, kFields, kItemSize, kExtra = 8 };

std::string_view code_of(Item dtype) { return dtype.arguments_of("numpy.dtype")[0].text(); }

}  // namespace

std::optional<Value> Decoder::descr(Item dtype, int depth) {
  constexpr int kMaxDepth = 16;
  const Item type = dtype.arguments_of("numpy.dtype")[0];
  if (type.kind == Item::kNone || depth > kMaxDepth) return {};
  const Item state = dtype.object->state;
  count_values(1);
  count_bytes(type.text().size() + type.global().size());
  const std::string order(state[kOrder].text().substr(0, 1));
  if (constexpr std::string_view kModule = "ml_dtypes."; type.global().starts_with(kModule)) {
    return (order == ">" ? order : "") + std::string(type.global().substr(kModule.size()));
  }
  if (state[kSubarray].kind != Item::kNone) {
    const auto base = descr(state[kSubarray][0], depth + 1);
    const auto shape = state[kSubarray][1].shape();
    if (!base || !shape) return {};
    return Value::tuple({*base, shape_tuple(*shape)});
  }
  if (state[kNames].kind != Item::kNone) return fields(state, depth);
  std::string code = order + std::string(type.text());
  if (const Item unit = state[kExtra][1]; is_bytes(unit[0]) && unit[1].kind == Item::kInt) {
    const std::string name(as_text(bytes(unit[0])));
    if (name != "generic")
      code += "[" + (unit[1].number == 1 ? "" : std::to_string(unit[1].number)) + name + "]";
  }
  return code;
}

std::optional<Value> Decoder::fields(Item state, int depth) {
  const std::span<const Item> names = state[kNames].items();
  const Item table = state[kFields];
  // With titles, or in another order than the names, the dtype is not understood.
  if (table.kind != Item::kDict || table.list->size() != 2 * names.size()) return {};
  List list;
  std::int64_t end = 0;
  const auto pad_to = [&](Item offset) {
    if (offset.kind != Item::kInt || offset.number < end || offset.number >> 32 != 0) return false;
    if (offset.number > end) list.push_back(Value::tuple({"", fmt::format("|V{}", offset.number - end)}));
    end = offset.number;
    return true;
  };
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Item field = (*table.list)[2 * i + 1];
    constexpr std::uint64_t kBytesPerField = 256;
    count_bytes(kBytesPerField + names[i].text().size());
    const auto type = descr(field[0], depth + 1);
    if (!type || (*table.list)[2 * i].text() != names[i].text() || !pad_to(field[1])) return {};
    List parts = type->kind() == Value::Kind::kTuple ? type->as_list() : List{*type};
    parts.insert(parts.begin(), names[i].text());
    list.push_back(Value::tuple(std::move(parts)));
    const auto alone = element_of(List{list.back()});
    if (!alone) return {};
    end += alone->dtype.block_bytes();
  }
  if (!pad_to(state[kItemSize])) return {};
  return list;
}

const std::optional<Element>& Decoder::element(Item dtype) {
  const auto [place, is_new] = elements_.try_emplace(dtype.kind == Item::kObject ? dtype.object : nullptr);
  if (const auto spelled = is_new ? descr(dtype) : std::nullopt) place->second = element_of(*spelled);
  return place->second;
}

std::optional<Tensor> Decoder::array(const pickle::Object& object, Item dtype, std::optional<Shape> shape,
                                     Item data, bool fortran_order) {
  if (const auto made = arrays_.find(&object); made != arrays_.end()) return made->second;
  const std::optional<Element>& type = element(dtype);
  if (!type || !shape || !is_bytes(data)) return {};
  const auto owner = std::make_shared<Bytes>(bytes(data));
  auto blob = engine::make_blob(io::memory_reader(file_.name(), {owner->data(), owner}, owner->size()),
                                path(), 0, owner->size());
  blob->stored = std::make_unique<engine::Blob::Stored>(engine::Blob::Stored{"raw", blob->size, checked_});
  return arrays_[&object] = lazy_array(std::move(blob), *type, std::move(*shape), fortran_order);
}

// Protocol 5's form: data, dtype, shape, order, and for the order "K" how to permute the axes afterwards.
std::optional<Value> Decoder::from_buffer(const pickle::Object& object) {
  const Item args = object.args;
  const std::optional<Tensor> stored =
      array(object, args[1], args[2].shape(), args[0], args[3].text() == "F");
  if (!stored || args[3].text() != "K") return stored;
  const auto axes = args[4].shape();
  Tensor::Impl view = Tensor::Impl::of(*stored);
  const Shape strides = view.strides = stored->strides();
  if (!axes || axes->size() != strides.size()) return {};
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const auto axis = static_cast<std::size_t>((*axes)[i]);
    if (axis >= axes->size() || std::ranges::count(*axes, (*axes)[i]) != 1) return {};
    view.shape[i] = stored->shape()[axis];
    view.strides[i] = strides[axis];
  }
  return Tensor::Impl::make(std::move(view));
}

// The state is a version, the shape, the dtype, whether it is in Fortran order, and a row-major list.
std::optional<Value> Decoder::object_array(Item state) {
  const auto shape = state[1].shape();
  if (!shape || state[4].kind != Item::kList || dense_size(DType::kU8, *shape) != state[4].list->size())
    return {};
  return Record{"numpy.ndarray", inside(shape->empty() ? state[4][0] : state[4]), shape_tuple(*shape)};
}

std::optional<Value> Decoder::known(std::string_view type, const pickle::Object& object) {
  const Item args = object.args;
  const Item state = object.state;
  if (type == "numpy._core.multiarray._reconstruct" && args[0].global() == "numpy.ndarray") {
    if (code_of(state[2]).starts_with('O')) return object_array(state);
    return array(object, state[2], state[1].shape(), state[4], state[3].is_true());
  }
  if (type == "numpy._core.numeric._frombuffer") return from_buffer(object);
  if (type == "numpy._core.multiarray.scalar") {
    if (code_of(args[0]) == "U0") return "";
    if (code_of(args[0]) == "S0") return Bytes();
    if (auto tensor = array(object, args[0], Shape(), args[1], false)) return Record{"numpy.scalar", *tensor};
    return {};
  }
  if (type == "numpy.dtype") {
    const auto spelled = descr({.kind = Item::kObject, .object = const_cast<pickle::Object*>(&object)});
    if (spelled && spelled->kind() == Value::Kind::kString) return Record{"numpy.dtype", *spelled};
    return {};
  }
  return pickle::Decoder::known(type, object);
}

}  // namespace keg::formats::numpy
