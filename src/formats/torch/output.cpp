#include "formats/torch/output.hpp"

#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "formats/flat.hpp"
#include "formats/torch/records.hpp"

namespace keg::formats::torch {

using pickle::Op;

void Output::refuse(std::string_view what) const {
  refuse_or_drop(options_, format_, fmt::format("{} at {}", what, describe(path)));
}

bool Output::accepts(const Tensor& tensor) const {
  if (type_of(tensor) == nullptr) {
    refuse("the dtype " + tensor.dtype().name());
    return false;
  }
  if (tensor.dtype() == DType::kF4E2M1FN && (tensor.shape().empty() || tensor.shape().back() % 2 != 0)) {
    refuse("f4 rows of an odd length");
    return false;
  }
  if (!tensor.attributes().metadata.empty()) refuse("the tensor's own metadata");
  return true;
}

bool Output::accepts_wrapped(const Value& value) const {
  const std::string_view what = as_one_tensor(value);
  if (!what.empty()) refuse(what);
  return what.empty() && accepts(unwrap(value).as_tensor());
}

void Output::geometry(const Tensor& tensor, const ScalarType* storage_type) {
  const std::size_t number = tensor.byte_size() == 0
                                 ? storages_.size()
                                 : numbers_.try_emplace(tensor, storages_.size()).first->second;
  if (number == storages_.size()) storages_.push_back(tensor);

  pickle.op(Op::kMark);
  pickle.word("storage");
  if (storage_type != nullptr) {
    pickle.global("torch", std::string(storage_type->storage) + "Storage");
  } else {
    pickle.global("torch.storage", "UntypedStorage");
  }
  pickle.text(std::to_string(number));
  // With any other location, the file would not load on a machine that lacks the device.
  pickle.word("cpu");
  pickle.integer(
      static_cast<std::int64_t>(tensor.byte_size() / (storage_type != nullptr ? storage_type->bytes : 1)));
  pickle.op(Op::kTuple);
  pickle.op(Op::kBinPersId);

  Shape shape = tensor.shape();
  if (tensor.dtype() == DType::kF4E2M1FN) shape.back() /= 2;
  pickle.integer(0);
  pickle.shape(shape);
  pickle.shape(dense_strides(shape));
}

void Output::gradient(const Tensor& tensor, bool wanted) {
  const DType::Family family = tensor.dtype().family();
  const bool is_possible = family == DType::Family::kFloat || family == DType::Family::kComplex;
  pickle.boolean(wanted && is_possible && tensor.attributes().requires_grad);
  pickle.call("collections", "OrderedDict");
}

void Output::write(std::vector<zip::Member> more, const OpenTarget& target) && {
  // The folder's name is fixed so that the bytes do not depend on the file's.
  const std::string folder = "archive/";
  std::vector<zip::Member> members;
  members.reserve(3 + more.size() + storages_.size());
  members.push_back({folder + "data.pkl", std::move(pickle).finish()});
  members.push_back({folder + "byteorder", "little"});
  members.push_back({folder + "version", "3\n"});
  for (zip::Member& member : more) members.push_back({folder + member.name, std::move(member.bytes)});
  for (std::size_t i = 0; i < storages_.size(); ++i) {
    members.push_back({fmt::format("{}data/{}", folder, i), "", std::move(storages_[i])});
  }
  zip::write_stored(members, options_.checksum, options_, target);
}

}  // namespace keg::formats::torch
