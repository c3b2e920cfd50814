#include "core/tree.hpp"

#include "core/cancel.hpp"
#include "core/text.hpp"

namespace keg {
namespace {

using Kind = Value::Kind;

template <class V, class Visit>
void visit_tensors(V& value, const Visit& visit) {
  switch (value.kind()) {
    case Kind::kTensor:
      return visit(const_cast<Tensor&>(value.as_tensor()));
    case Kind::kRecord:
      return visit_tensors(value.as_record().value, visit);
    case Kind::kList:
    case Kind::kTuple:
      for (V& item : value.as_list()) visit_tensors(item, visit);
      return;
    case Kind::kMap:
      for (auto& entry : value.as_map()) visit_tensors(entry.value, visit);
      return;
    default:
      return;
  }
}

std::string prefix(std::string_view file) { return file.empty() ? "" : printable(file) + ": "; }

}  // namespace

void for_each_tensor(const Value& root, const std::function<void(const Tensor&)>& visit) {
  visit_tensors(root, visit);
}

void replace_tensors(Value& root, const std::function<void(Tensor&)>& visit) { visit_tensors(root, visit); }

const Value& unwrap(const Value& value) {
  return value.kind() == Kind::kRecord ? unwrap(value.as_record().value) : value;
}

TensorsByName tensors_by_name(const Value& root) {
  TensorsByName tensors;
  for_each_leaf(root, [&](const Path& path, const Value& leaf) {
    if (!leaf.is_tensor()) return;
    const auto [place, added] = tensors.emplace(to_string(path), &leaf.as_tensor());
    if (!added) place->second = nullptr;
  });
  return tensors;
}

void TreeLimits::check_depth(std::uint64_t depth) const {
  if (depth > limits_.max_depth) {
    fail(Code::kLimit, "{}the tree is nested more than {} deep (the limit max_depth)", prefix(file_),
         limits_.max_depth);
  }
}

void TreeLimits::add_entries(std::uint64_t count) {
  if (count > limits_.max_entries - entries_) {
    fail(Code::kLimit, "{}the tree has more than {} values (the limit max_entries)", prefix(file_),
         limits_.max_entries);
  }
  entries_ += count;
  check_cancelled_at_times();
}

void TreeLimits::add_tree(const Value& value, std::uint64_t depth, bool plain) {
  check_depth(depth);
  add_entries(1);
  switch (value.kind()) {
    case Kind::kTensor:
      if (!plain) return;
      fail(Code::kUnsupported, "{}metadata and a record's extra data cannot hold a tensor", prefix(file_));
    case Kind::kRecord:
      add_tree(value.as_record().extra, depth + 1, true);
      return add_tree(value.as_record().value, depth + 1, plain);
    case Kind::kList:
    case Kind::kTuple:
      for (const Value& item : value.as_list()) add_tree(item, depth + 1, plain);
      return;
    case Kind::kMap:
      for (const Entry& entry : value.as_map()) add_tree(entry.value, depth + 1, plain);
      return;
    default:
      return;
  }
}

}  // namespace keg
