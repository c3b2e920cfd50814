#include <array>
#include <memory_resource>
#include <unordered_map>

#include "arrays.hpp"
#include "convert.hpp"
#include "destination.hpp"
#include "errors.hpp"

namespace keg::python {
namespace {

constinit Imported rebuild("tensorkeg._objects", "rebuild");
constinit Imported with_grad("tensorkeg._arrays", "with_requires_grad");

constexpr std::array<const char*, 4> kFrameworkNames{nullptr, "numpy", "torch", "jax"};

nb::object from_bytes(const Bytes& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

nb::object from_integer(const Value& value) {
  if (!value.is_big_int()) return checked(PyLong_FromLongLong(value.as_int()));
  return nb::handle(&PyLong_Type)
      .attr("from_bytes")(from_bytes(value.as_big_int()), "little", nb::arg("signed") = true);
}

nb::object from_key(const Key& key) {
  return key.is_int() ? checked(PyLong_FromLongLong(key.number())) : from_text(key.text());
}

class ObjectMaker {
 public:
  explicit ObjectMaker(const ArrayOptions& target) : target_(target) {}

  nb::object convert(const Value& value) {
    if (++entries_ % kValuesBetweenSignals == 0) run_signal_handlers();
    switch (value.kind()) {
      case Value::Kind::kNull:
        return nb::none();
      case Value::Kind::kBool:
        return nb::bool_(value.as_bool());
      case Value::Kind::kInt:
        return from_integer(value);
      case Value::Kind::kFloat:
        return nb::float_(value.as_float());
      case Value::Kind::kString:
        return from_text(value.as_string());
      case Value::Kind::kBytes:
        return from_bytes(value.as_bytes());
      case Value::Kind::kTensor:
        return convert_tensor(value.as_tensor());
      case Value::Kind::kList:
        return convert_items(value.as_list());
      case Value::Kind::kTuple:
        return checked(PyList_AsTuple(convert_items(value.as_list()).ptr()));
      case Value::Kind::kMap:
        return convert_map(value.as_map());
      case Value::Kind::kRecord:
        break;
    }
    return convert_record(value.as_record());
  }

 private:
  struct Made {
    const Tensor* tensor;
    Framework framework;
    nb::object array;
    /// The same memory, with the other value of `requires_grad`.
    nb::object other{};
  };

  struct Wrapped {
    nb::object tensor;
    nb::object parameter;
    const Value* extra = nullptr;
  };

  nb::list convert_items(const List& items) {
    nb::list list;
    for (std::size_t i = 0; i < items.size(); ++i) {
      list.append(under_key([&] { return i; }, [&] { return convert(items[i]); }));
    }
    return list;
  }

  nb::dict convert_map(const Map& map) {
    nb::dict dict;
    for (const Entry& entry : map) {
      const nb::object item = under_key([&] { return entry.key; }, [&] { return convert(entry.value); });
      if (PyDict_SetItem(dict.ptr(), from_key(entry.key).ptr(), item.ptr()) != 0) throw nb::python_error();
    }
    return dict;
  }

  nb::object convert_record(const Record& record) {
    const bool holds_tensor = record.value.is_tensor();
    if (holds_tensor && record.type == "numpy.scalar" && record.value.as_tensor().shape().empty()) {
      return make_scalar(record.value.as_tensor());
    }
    const nb::object contents = convert(record.value);
    // A Parameter that stands in two places is one object.
    const bool is_parameter = holds_tensor && record.type == "torch.nn.Parameter";
    if (const auto seen = parameters_.find(contents.ptr());
        is_parameter && seen != parameters_.end() && *seen->second.extra == record.extra) {
      return seen->second.parameter;
    }
    nb::object object = call_helper(rebuild, from_text(record.type), contents, convert(record.extra),
                                    name_of(target_.framework));
    if (is_parameter) parameters_[contents.ptr()] = {contents, object, &record.extra};
    return object;
  }

  nb::object convert_tensor(const Tensor& tensor) {
    if (tensor.is_lazy()) return invoke(target_.wrap_lazy, tensor);
    const Framework framework = framework_for(tensor, target_);
    const bool requires_grad = tensor.attributes().requires_grad;
    for (auto [seen, end] = made_.equal_range(tensor.data()); seen != end; ++seen) {
      Made& made = seen->second;
      if (made.framework != framework || !made.tensor->is_tied_to(tensor)) continue;
      if (framework != Framework::kTorch || made.tensor->attributes().requires_grad == requires_grad) {
        return made.array;
      }
      if (!made.other.is_valid()) made.other = call_helper(with_grad, made.array, requires_grad);
      return made.other;
    }
    nb::object array = make_array(tensor, framework, target_);
    if (framework == Framework::kTorch && requires_grad) array = call_helper(with_grad, array, true);
    const bool may_be_tied = tensor.byte_size() != 0 && entries_ > 1;
    if (may_be_tied) made_.emplace(tensor.data(), Made{&tensor, framework, array});
    return array;
  }

  const ArrayOptions& target_;
  std::uint64_t entries_ = 0;
  std::array<std::byte, 512> first_memory_;
  std::pmr::monotonic_buffer_resource memory_{first_memory_.data(), first_memory_.size()};
  std::pmr::unordered_multimap<const std::byte*, Made> made_{&memory_};
  std::unordered_map<PyObject*, Wrapped> parameters_;
};

}  // namespace

nb::object to_python(const Value& value, const ArrayOptions& target) {
  try {
    return ObjectMaker(target).convert(value);
  } catch (const Refusal& refusal) {
    refusal.raise(target.file, "load");
  }
}

Framework to_framework(nb::handle name) {
  if (name.is_none()) return Framework::kNone;
  for (std::size_t i = 1; i < kFrameworkNames.size() && PyUnicode_Check(name.ptr()); ++i) {
    if (PyUnicode_CompareWithASCIIString(name.ptr(), kFrameworkNames[i]) == 0)
      return static_cast<Framework>(i);
  }
  throw Error(Code::kInvalidArgument,
              printable(R"(framework must be "numpy", "torch" or "jax", not )" + to_text(nb::repr(name))));
}

nb::object name_of(Framework framework) {
  if (framework == Framework::kNone) return nb::none();
  return nb::str(kFrameworkNames.at(static_cast<std::size_t>(framework)));
}

}  // namespace keg::python
