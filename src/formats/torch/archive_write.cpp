#include <algorithm>
#include <unordered_set>

#include "core/tree.hpp"
#include "formats/flat.hpp"
#include "formats/torch/archive.hpp"
#include "formats/torch/decoder.hpp"
#include "formats/torch/output.hpp"
#include "formats/torch/records.hpp"
#include "formats/torch/save.hpp"

namespace keg::formats::torch {
namespace {

using Kind = Value::Kind;
using pickle::Op;

constexpr std::string_view kFormat = "torch-archive";

// The TorchScript type of a value that can be in a dict or a list, or "".
std::string_view leaf_type(const Value& value) {
  switch (unwrap(value).kind()) {
    case Kind::kBool:
      return "bool";
    case Kind::kInt:
      return unwrap(value).is_big_int() ? "" : "int";
    case Kind::kFloat:
      return "float";
    case Kind::kString:
      return "str";
    case Kind::kTensor:
      return "Tensor";
    default:
      return "";
  }
}

// Each gives "" unless all the keys, and all the values, have one type.

std::string dict_type(const Map& map) {
  if (map.empty()) return "Dict[str, Tensor]";
  const Entry& first = *map.begin();
  const std::string_view type = leaf_type(first.value);
  const bool is_uniform = std::ranges::all_of(map, [&](const Entry& entry) {
    return entry.key.is_int() == first.key.is_int() && leaf_type(entry.value) == type;
  });
  return is_uniform && !type.empty() ? fmt::format("Dict[{}, {}]", first.key.is_int() ? "int" : "str", type)
                                     : "";
}

std::string list_type(const List& list) {
  const std::string_view type = list.empty() ? "str" : leaf_type(list[0]);
  const bool is_uniform =
      std::ranges::all_of(list, [&](const Value& item) { return leaf_type(item) == type; });
  return is_uniform && !type.empty() ? fmt::format("List[{}]", type) : "";
}

std::string tuple_type(const List& items) {
  std::string types;
  for (const Value& item : items) {
    if (leaf_type(item).empty()) return "";
    types.append(types.empty() ? "" : ", ").append(leaf_type(item));
  }
  return "Tuple[" + (types.empty() ? "()" : types) + "]";
}

// An empty dict that was read from an archive is a record named for its type.
bool names_dict_type(std::string_view name) {
  for (const char* key : {"str", "int"}) {
    for (const char* value : {"bool", "int", "float", "str", "Tensor"}) {
      if (name == fmt::format("Dict[{}, {}]", key, value)) return true;
    }
  }
  return false;
}

// "" for a nested archive, and for what cannot be written.
std::string script_type(const Value& value) {
  const Value& contents = unwrap(value);
  const std::string_view record = value.kind() == Kind::kRecord ? value.as_record().type : std::string_view();
  switch (contents.kind()) {
    case Kind::kNull:
      return "NoneType";
    case Kind::kList:
      return list_type(contents.as_list());
    case Kind::kTuple:
      return tuple_type(contents.as_list());
    case Kind::kMap: {
      const Map& map = contents.as_map();
      if (map.empty() && names_dict_type(record)) return std::string(record);
      return record == kOrderedDict && (map.empty() || !map.begin()->key.is_int()) ? "" : dict_type(map);
    }
    default:
      return std::string(leaf_type(contents));
  }
}

// libtorch writes keys into the class's source as they are, and then cannot read some of them.
std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    if (c < 0x20 || c >= 0x7f || c == '"' || c == '\\') {
      literal += fmt::format("\\{:03o}", c);
    } else {
      literal += static_cast<char>(c);
    }
  }
  return literal + '"';
}

void refuse_extras(const Value& value, const WriteOptions& options) {
  if (value.kind() == Kind::kRecord) {
    const Record& record = value.as_record();
    if (would_miss_extra(record))
      refuse_or_drop(options, kFormat, "the extra data of a " + printable(record.type));
    refuse_extras(record.value, options);
  } else if (value.kind() == Kind::kMap) {
    for (const Entry& entry : value.as_map()) refuse_extras(entry.value, options);
  } else if (value.kind() == Kind::kList || value.kind() == Kind::kTuple) {
    for (const Value& item : value.as_list()) refuse_extras(item, options);
  }
}

class ArchiveWriter {
 public:
  explicit ArchiveWriter(const WriteOptions& options)
      : output_(kFormat, options),
        pickle_(output_.pickle),
        tally_(options.limits, ""),
        entries_(metadata_entries(kFormat, options)) {}

  void write(const Map& root, const OpenTarget& target) && {
    archive(root, "__torch__");
    entries_.push_back({"constants.pkl", "\x80\x02)."});
    std::move(output_).write(std::move(entries_), target);
  }

 private:
  /// The source of one archive's class, which must declare each key.
  struct Class {
    std::string parameters;
    std::string annotations;
    std::unordered_set<std::string> keys;
  };

  void archive(const Map& keys, const std::string& module) {
    // When it is read, each archive is a record around a map.
    tally_.check_depth(2 * output_.path.size() + 2);
    tally_.add_entries(2);
    pickle_.global(module, "Module");
    for (const Op op : {Op::kEmptyTuple, Op::kNewObj, Op::kEmptyDict, Op::kMark}) pickle_.op(op);
    Class declared;
    for (const auto& [key, value] : keys) {
      output_.path.push_back(key);
      key.is_int() ? output_.refuse("an integer key") : attribute(declared, key.text(), value);
      output_.path.pop_back();
    }
    pickle_.op(Op::kSetItems);
    pickle_.op(Op::kBuild);

    std::string file = module;
    std::ranges::replace(file, '.', '/');
    entries_.push_back({"code/" + file + ".py", fmt::format("class Module(Module):\n"
                                                            "  __parameters__ = [{}]\n"
                                                            "  __buffers__ = []\n"
                                                            "  __annotations__ = []\n{}",
                                                            declared.parameters, declared.annotations)});
  }

  // Pickles the key, unless it is taken.
  bool declare(Class& declared, const std::string& key, std::string_view type) {
    if (!declared.keys.insert(key).second) {
      output_.refuse(fmt::format("the key {} twice, once for a vector of strings,", quote(key)));
      return false;
    }
    const std::string literal = string_literal(key);
    if (type == "Tensor") declared.parameters += literal + ", ";
    declared.annotations += fmt::format("  __annotations__[{}] = {}\n", literal, type);
    pickle_.text(key);
    return true;
  }

  void attribute(Class& declared, const std::string& key, const Value& value) {
    const Value& contents = unwrap(value);
    if (is_meta_tensor(value)) return output_.refuse(as_one_tensor(value));
    if (contents.is_tensor() && !output_.accepts_wrapped(value)) return;
    const std::string type = script_type(value);
    if (type == "List[str]") return string_vector(declared, key, contents.as_list());
    if (!type.empty()) {
      bool is_accepted = true;
      for_each_tensor(contents,
                      [&](const Tensor& tensor) { is_accepted = output_.accepts(tensor) && is_accepted; });
      if (is_accepted && declare(declared, key, type)) typed(contents, type);
    } else if (contents.kind() == Kind::kMap) {
      const std::string module = fmt::format("__torch__.___torch_mangle_{}", nested_++);
      if (declare(declared, key, module + ".Module")) archive(contents.as_map(), module);
    } else {
      output_.refuse(contents.is_big_int()             ? "an integer of over 64 bits"
                     : contents.kind() == Kind::kBytes ? "bytes"
                                                       : "a list or tuple of containers or mixed types");
    }
  }

  void string_vector(Class& declared, const std::string& key, const List& strings) {
    const Tensor size = Tensor::empty(DType::kI64, {});
    size.values<std::int64_t>()[0] = std::ssize(strings);
    attribute(declared, key + "/size", size);
    for (std::size_t i = 0; i < strings.size(); ++i)
      attribute(declared, fmt::format("{}/{}", key, i), strings[i]);
  }

  void typed(const Value& value, std::string_view type) {
    const Kind kind = value.kind();
    if (kind != Kind::kMap && kind != Kind::kList && kind != Kind::kTuple) return leaf(value);
    tally_.add_entries(2);
    if (kind != Kind::kTuple) {
      pickle_.begin_call("torch.jit._pickle", "restore_type_tag");
      pickle_.op(kind == Kind::kMap ? Op::kEmptyDict : Op::kEmptyList);
    }
    pickle_.op(Op::kMark);
    if (kind == Kind::kMap) {
      for (const auto& [key, item] : value.as_map()) {
        key.is_int() ? pickle_.integer(key.number()) : pickle_.text(key.text());
        leaf(unwrap(item));
      }
    } else {
      for (const Value& item : value.as_list()) leaf(unwrap(item));
    }
    if (kind == Kind::kTuple) return pickle_.op(Op::kTuple);
    pickle_.op(kind == Kind::kMap ? Op::kSetItems : Op::kAppends);
    pickle_.word(type);
    pickle_.end_call();
  }

  void leaf(const Value& value) {
    tally_.add_entries(1);
    if (!value.is_tensor()) return pickle_.scalar(value);
    pickle_.begin_call("torch._utils", "_rebuild_tensor_v2");
    output_.geometry(value.as_tensor(), type_of(value.as_tensor()));
    output_.gradient(value.as_tensor());
    pickle_.end_call();
  }

  Output output_;
  pickle::Pickler& pickle_;
  TreeLimits tally_;
  std::vector<zip::Member> entries_;
  std::size_t nested_ = 0;
};

}  // namespace

void write_archive(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  refuse_extras(tree, options);
  const Value& root = unwrap(tree);
  // torch::save gives a lone tensor the key "0", and torch::load looks for it there.
  if (root.is_tensor()) return ArchiveWriter(options).write({{"0", root}}, target);
  if (root.kind() != Kind::kMap) {
    fail(Code::kUnsupported, "{} holds a map or a tensor, and this is a {}", kFormat, to_string(root.kind()));
  }
  ArchiveWriter(options).write(root.as_map(), target);
}

}  // namespace keg::formats::torch
