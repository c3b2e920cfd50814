#include "formats/torch/save.hpp"

#include <algorithm>

#include "core/tree.hpp"
#include "formats/torch/output.hpp"
#include "formats/torch/records.hpp"
#include "formats/torch/zipped.hpp"

namespace keg::formats::torch {
namespace {

using Kind = Value::Kind;
using pickle::Op;

bool is_record(const Value& value, std::string_view type) {
  return value.kind() == Kind::kRecord && value.as_record().type == type;
}

bool all_items(const Value& value, Kind container, bool (*holds)(const Value&)) {
  return value.kind() == container && std::ranges::all_of(value.as_list(), holds);
}

bool is_int(const Value& value) { return value.kind() == Kind::kInt && !value.is_big_int(); }
bool is_float(const Value& value) { return value.kind() == Kind::kFloat; }

bool is_hashable(const Value& value) {
  if (value.kind() == Kind::kRecord) {
    const std::string& type = value.as_record().type;
    return type != "set" && type != "dict" && type != "bytearray" && is_hashable(value.as_record().value);
  }
  if (value.kind() == Kind::kTuple) return all_items(value, Kind::kTuple, is_hashable);
  return value.kind() != Kind::kList && value.kind() != Kind::kMap;
}

bool is_pair(const Value& value) {
  return value.kind() == Kind::kTuple && value.as_list().size() == 2 && is_hashable(value.as_list()[0]);
}

bool is_dict(const Value& value) {
  return value.kind() == Kind::kMap ||
         (is_record(value, "dict") && all_items(value.as_record().value, Kind::kList, is_pair));
}

bool are_attributes(const Value& value) {
  return value.is_null() ||
         (value.kind() == Kind::kMap &&
          std::ranges::none_of(value.as_map(), [](const Entry& entry) { return entry.key.is_int(); }));
}

std::string_view text_at(const Value& map, const Key& key) {
  const Value* value = map.find(key);
  return value != nullptr && value->kind() == Kind::kString ? value->as_string() : std::string_view();
}

bool are_meta_arguments(const Value& value) {
  if (value.kind() != Kind::kTuple || value.as_list().size() != 4) return false;
  const List& arguments = value.as_list();
  const auto is_shape = [](const Value& sizes) { return all_items(sizes, Kind::kTuple, is_int); };
  return is_record(arguments[0], "torch.dtype") && unwrap(arguments[0]).kind() == Kind::kString &&
         type_named(unwrap(arguments[0]).as_string()) != nullptr && is_shape(arguments[1]) &&
         is_shape(arguments[2]) && arguments[3].kind() == Kind::kBool;
}

/// Pickles a tree with only the classes and functions that `weights_only` allows.
class Saver {
 public:
  explicit Saver(Output& output) : output_(output), pickle_(output.pickle) {}

  /// What is dropped becomes None, so that a list's other items keep their places.
  void value(const Value& value) { accepts(value) ? accepted(value) : pickle_.op(Op::kNone); }

 private:
  bool accepts(const Value& value) {
    const Value& contents = unwrap(value);
    if (contents.is_tensor()) return output_.accepts_wrapped(value);
    if (contents.kind() == Kind::kString) return accepts_text(contents.as_string());
    if (!contents.is_big_int() || contents.as_big_int().size() <= pickle::Pickler::kLongestInt) return true;
    output_.refuse("an integer of over 2,040 bits");
    return false;
  }

  bool accepts_text(std::string_view text) {
    if (is_utf8(text)) return true;
    output_.refuse("text that is not UTF-8");
    return false;
  }

  void accepted(const Value& value) {
    switch (value.kind()) {
      case Kind::kTensor:
        return tensor(value.as_tensor());
      case Kind::kList:
        pickle_.op(Op::kEmptyList);
        return items(value.as_list(), Op::kAppends);
      case Kind::kTuple:
        return items(value.as_list(), Op::kTuple);
      case Kind::kMap:
        pickle_.op(Op::kEmptyDict);
        return entries(value);
      case Kind::kRecord:
        if (python_object(value) || torch_object(value.as_record())) return;
        output_.refuse(
            fmt::format("the class {}, which weights_only does not allow,", quote(value.as_record().type)));
        if (std::optional<Map> state = state_dict_of(value)) return accepted(std::move(*state));
        return accepted(value.as_record().value);
      default:
        return pickle_.scalar(value);
    }
  }

  void child(Key key, const Value& item) {
    output_.path.push_back(std::move(key));
    value(item);
    output_.path.pop_back();
  }

  void items(const List& list, Op end) {
    pickle_.op(Op::kMark);
    for (std::size_t i = 0; i < list.size(); ++i) child(i, list[i]);
    pickle_.op(end);
  }

  /// Adds those of a dict to the object on the stack.
  void entries(const Value& dict) {
    pickle_.op(Op::kMark);
    if (dict.kind() == Kind::kRecord) {
      const List& pairs = dict.as_record().value.as_list();
      for (std::size_t i = 0; i < pairs.size(); ++i) {
        for (const Value& half : pairs[i].as_list()) child(i, half);
      }
    } else {
      for (const auto& [key, item] : dict.as_map()) {
        output_.path.push_back(key);
        if (accepts_text(key.text()) && accepts(item)) {
          key.is_int() ? pickle_.integer(key.number()) : pickle_.text(key.text());
          accepted(item);
        }
        output_.path.pop_back();
      }
    }
    pickle_.op(Op::kSetItems);
  }

  void rebuild_function(const Tensor& tensor) {
    const bool is_typed = type_of(tensor)->kind == ScalarType::kTyped;
    pickle_.global("torch._utils", is_typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
  }

  void rebuild_arguments(const Tensor& tensor, bool with_gradient) {
    const ScalarType* type = type_of(tensor);
    pickle_.op(Op::kMark);
    output_.geometry(tensor, type->kind == ScalarType::kTyped ? type : nullptr);
    output_.gradient(tensor, with_gradient);
    if (type->kind != ScalarType::kTyped) pickle_.global("torch", type->name);
    pickle_.op(Op::kTuple);
  }

  void tensor(const Tensor& tensor, bool with_gradient = true) {
    rebuild_function(tensor);
    rebuild_arguments(tensor, with_gradient);
    pickle_.op(Op::kReduce);
  }

  bool call(std::string_view module, std::string_view name, const Value& argument) {
    pickle_.begin_call(module, name);
    accepted(argument);
    pickle_.end_call();
    return true;
  }

  // Each of the rest writes nothing, and returns false, unless the record is well formed and of its kind.

  bool python_object(const Value& value) {
    const auto& [type, contents, extra] = value.as_record();
    if (type == "collections.OrderedDict" && is_dict(contents) && are_attributes(extra)) {
      pickle_.call("collections", "OrderedDict");
      entries(contents);
      if (extra.is_null()) return true;
      accepted(extra);
      pickle_.op(Op::kBuild);
      return true;
    }
    if (!extra.is_null()) return false;
    if (is_dict(value)) {
      pickle_.op(Op::kEmptyDict);
      entries(value);
      return true;
    }
    if (type == "collections.Counter" && is_dict(contents)) return call("collections", "Counter", contents);
    if (type == "set" && all_items(contents, Kind::kList, is_hashable))
      return call("builtins", "set", contents);
    if (type == "bytearray" && contents.kind() == Kind::kBytes)
      return call("builtins", "bytearray", contents);
    if (type == "complex" && all_items(contents, Kind::kTuple, is_float) && contents.as_list().size() == 2) {
      pickle_.global("builtins", "complex");
      accepted(contents);
      pickle_.op(Op::kReduce);
      return true;
    }
    return false;
  }

  bool torch_object(const Record& record) {
    const auto& [type, contents, extra] = record;
    if (contents.is_tensor())
      return are_attributes(extra) && tensor_object(type, contents.as_tensor(), extra);
    if (is_record(contents, kMetaTensor)) return are_attributes(extra) && meta_object(type, contents, extra);
    if (type == kMetaTensor) return extra.is_null() && meta_tensor(contents);
    if (!extra.is_null()) return false;
    if (type == "torch.Size" && all_items(contents, Kind::kTuple, is_int))
      return call("torch", "Size", contents);
    if (contents.kind() == Kind::kString) {
      if (type == "torch.device") return call("torch", "device", contents);
      if (type != "torch.dtype" || type_named(contents.as_string()) == nullptr) return false;
      pickle_.global("torch", contents.as_string());
      return true;
    }
    return contents.kind() == Kind::kMap &&
           (type == "torch.quantized" ? quantised(contents) : sparse(type, contents));
  }

  bool tensor_object(std::string_view type, const Tensor& data, const Value& attributes) {
    if (type == "torch.nn.Parameter") {
      pickle_.begin_call("torch._utils",
                         attributes.is_null() ? "_rebuild_parameter" : "_rebuild_parameter_with_state");
      tensor(data, false);
      output_.gradient(data);
    } else if (type == "torch.Tensor" && !attributes.is_null()) {
      pickle_.begin_call("torch._tensor", "_rebuild_from_type_v2");
      rebuild_function(data);
      pickle_.global("torch", "Tensor");
      rebuild_arguments(data, true);
    } else {
      // As NumPy's arrays become torch's tensors, so do its scalars.
      if (type != "numpy.scalar" && type != "torch.Tensor") return false;
      tensor(data);
      return true;
    }
    if (!attributes.is_null()) accepted(attributes);
    pickle_.end_call();
    return true;
  }

  bool meta_tensor(const Value& arguments) {
    if (!are_meta_arguments(arguments)) return false;
    meta_function();
    accepted(arguments);
    pickle_.op(Op::kReduce);
    return true;
  }

  void meta_function() { pickle_.global("torch._utils", kMetaTensor.substr(kMetaTensor.rfind('.') + 1)); }

  bool meta_object(std::string_view type, const Value& meta, const Value& attributes) {
    const Value& arguments = meta.as_record().value;
    if (!are_meta_arguments(arguments) || !meta.as_record().extra.is_null()) return false;
    if (type == "torch.nn.Parameter") {
      pickle_.begin_call("torch._utils",
                         attributes.is_null() ? "_rebuild_parameter" : "_rebuild_parameter_with_state");
      meta_tensor(arguments);
      accepted(arguments[3]);
      pickle_.call("collections", "OrderedDict");
    } else if (type == "torch.Tensor" && !attributes.is_null()) {
      pickle_.begin_call("torch._tensor", "_rebuild_from_type_v2");
      meta_function();
      pickle_.global("torch", "Tensor");
      accepted(arguments);
    } else {
      return false;
    }
    if (!attributes.is_null()) accepted(attributes);
    pickle_.end_call();
    return true;
  }

  bool sparse(std::string_view layout, const Value& parts) {
    const std::span<const std::string_view> names = sparse_parts(layout);
    const auto is_named = [](const Entry& part, std::string_view name) { return part.key.text() == name; };
    const std::size_t count = parts.as_map().size();
    if (count < 3 || count > names.size() ||
        !std::equal(parts.as_map().begin(), parts.as_map().end(), names.begin(), is_named)) {
      return false;
    }
    pickle_.begin_call("torch._utils", "_rebuild_sparse_tensor");
    call("torch.serialization", "_get_layout", layout);
    pickle_.op(Op::kMark);
    for (const auto& [name, part] : parts.as_map()) child(name, part);
    pickle_.op(Op::kTuple);
    pickle_.end_call();
    return true;
  }

  bool quantised(const Value& parts) {
    const ScalarType* type = type_named(text_at(parts, "dtype"));
    const std::string_view scheme = text_at(parts, "qscheme");
    const Value* values = parts.find("values");
    const bool per_channel = scheme == "per_channel_affine" || scheme == "per_channel_affine_float_qparams";
    std::vector<Key> parameters = {"scale", "zero_point"};
    if (per_channel) parameters.emplace_back("axis");
    if (type == nullptr || type->kind != ScalarType::kQuantised ||
        (!per_channel && scheme != "per_tensor_affine") || values == nullptr || !values->is_tensor() ||
        values->as_tensor().dtype() != type->dtype() ||
        !std::ranges::all_of(parameters, [&](const Key& key) { return parts.find(key) != nullptr; })) {
      return false;
    }
    pickle_.begin_call("torch._utils", "_rebuild_qtensor");
    output_.geometry(values->as_tensor(), type);
    pickle_.op(Op::kMark);
    pickle_.global("torch", scheme);
    for (const Key& key : parameters) child(key, parts[key]);
    pickle_.op(Op::kTuple);
    output_.gradient(values->as_tensor());
    pickle_.end_call();
    return true;
  }

  Output& output_;
  pickle::Pickler& pickle_;
};

}  // namespace

std::vector<zip::Member> metadata_entries(std::string_view format, const WriteOptions& options) {
  if (options.metadata.is_null()) return {};
  Output output(format, options);
  output.path = {"metadata"};
  Saver(output).value(options.metadata);
  return {{std::string(kMetadataEntry), std::move(output.pickle).finish()}};
}

void save(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  Output output("torch", options);
  Saver(output).value(tree);
  std::move(output).write(metadata_entries("torch", options), target);
}

}  // namespace keg::formats::torch
