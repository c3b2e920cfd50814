#include "formats/flat.hpp"

#include <unordered_set>

#include "core/text.hpp"
#include "formats/torch/records.hpp"

namespace keg::formats {
namespace {

using Kind = Value::Kind;

class Flattener {
 public:
  Flattener(const WriteOptions& options, const FlatRules& rules) : options_(options), rules_(rules) {}

  std::vector<Named> flatten(const Value& tree) {
    visit(tree);
    if (!may_collide_) return std::move(tensors_);
    std::unordered_set<std::string> names;
    std::erase_if(tensors_, [&](const Named& named) {
      if (names.insert(named.name).second) return false;
      refuse(fmt::format("two tensors whose paths both give the name {}", quote(named.name)));
      return true;
    });
    return std::move(tensors_);
  }

 private:
  void refuse(std::string_view what) const { refuse_or_drop(options_, rules_.format, what); }

  void descend(const Key& key, const Value& child) {
    may_collide_ = may_collide_ || !path_.empty() || key.is_int();
    path_.push_back(key);
    visit(child);
    path_.pop_back();
  }

  void visit(const Value& value) {
    const Kind kind = value.kind();
    if (kind == Kind::kTensor) return add(value.as_tensor());
    if (kind == Kind::kRecord) {
      const Record& record = value.as_record();
      if (const std::string_view tensor = torch::as_one_tensor(value); !tensor.empty())
        return refuse(fmt::format("{} at {}", tensor, describe(path_)));
      if (std::optional<Map> state = torch::state_dict_of(value)) {
        refuse(fmt::format("more than the state_dict() of the module at {}", describe(path_)));
        if (!state->empty()) visit(std::move(*state));
        return;
      }
      if (const Value* object = record.type == "pickle.WithState" ? record.value.find("object") : nullptr) {
        refuse(fmt::format("the attributes of the value at {}", describe(path_)));
        return visit(*object);
      }
      if (would_miss_extra(record))
        refuse(fmt::format("the extra data of the {} at {}", printable(record.type), describe(path_)));
      return visit(record.value);
    }
    bool has_children = false;
    if (kind == Kind::kMap) {
      has_children = !value.as_map().empty() || path_.empty();
      for (const auto& [key, child] : value.as_map()) descend(key, child);
    } else if (kind == Kind::kList || kind == Kind::kTuple) {
      has_children = !value.as_list().empty();
      for (std::size_t i = 0; i < value.as_list().size(); ++i) descend(i, value.as_list()[i]);
    }
    if (has_children) return;
    const bool is_container = kind == Kind::kMap || kind == Kind::kList || kind == Kind::kTuple;
    refuse(fmt::format("the {}{} at {}", is_container ? "empty " : "", to_string(kind), describe(path_)));
  }

  void add(const Tensor& tensor) {
    Named named{to_string(path_), tensor};
    if (const std::string objection = rules_.objection ? rules_.objection(named) : ""; !objection.empty()) {
      return refuse(fmt::format("{} (the tensor at {})", objection, describe(path_)));
    }
    if (!rules_.keeps_tensor_metadata && !tensor.attributes().metadata.empty()) {
      refuse(fmt::format("the metadata of the tensor at {}", describe(path_)));
    }
    tensors_.push_back(std::move(named));
  }

  const WriteOptions& options_;
  const FlatRules& rules_;
  Path path_;
  std::vector<Named> tensors_;
  bool may_collide_ = false;
};

}  // namespace

void refuse_or_drop(const WriteOptions& options, std::string_view format, std::string_view what) {
  if (options.drop_unsupported) return;
  fail(Code::kUnsupported,
       "the {} format cannot hold {}. Save as .keg, or leave it out with the option `drop_unsupported`",
       format, what);
}

bool would_miss_extra(const Record& record) {
  if (record.extra.is_null() || record.type == "collections.OrderedDict") return false;
  const bool is_live = record.value.is_tensor() && !record.value.as_tensor().is_lazy();
  return !is_live || (record.type != "torch.nn.Parameter" && record.type != "torch.Tensor");
}

std::vector<Named> flatten(const Value& tree, const WriteOptions& options, const FlatRules& rules) {
  return Flattener(options, rules).flatten(tree);
}

void refuse_metadata(const WriteOptions& options, std::string_view format) {
  if (!options.metadata.is_null() && !options.metadata.as_map().empty())
    refuse_or_drop(options, format, "metadata");
}

Tensor only_tensor(const Value& tree, const WriteOptions& options, const FlatRules& rules) {
  refuse_metadata(options, rules.format);
  const std::vector<Named> tensors = flatten(tree, options, rules);
  if (tensors.size() != 1) {
    fail(Code::kUnsupported, "the {} format holds exactly one tensor, and there are {}", rules.format,
         tensors.size());
  }
  if (!tensors[0].name.empty())
    refuse_or_drop(options, rules.format, "the name of tensor " + quote(tensors[0].name));
  return tensors[0].tensor;
}

}  // namespace keg::formats
