#pragma once

#include <functional>
#include <unordered_map>

#include "formats/numpy/decoder.hpp"
#include "formats/torch/dtypes.hpp"

namespace keg::formats::torch {

/// The record type of a nested archive, which tells it from a dict.
inline constexpr std::string_view kOrderedDict = "collections.OrderedDict";

/// What a pickle's persistent id says about a storage.
struct StorageId {
  const ScalarType* type;
  std::string_view key;
  std::string_view location;
  std::uint64_t first = 0;  ///< In elements. Early releases had storages that were views of others.

  /// Empty if the id is something else.
  static std::optional<StorageId> of(pickle::Item id);
};

/// Where a file keeps its storages.
struct Storages {
  /// Gives null for an unknown key. It is asked once for each, with the name of the first tensor in it.
  std::function<std::shared_ptr<engine::Blob>(std::string_view key, const std::string& tensor)> open;
  bool big_endian = false;
  bool checked = false;  ///< Whether the file has checksums.
};

/// Decodes the pickles of `torch.save` and of libtorch. Tensors are lazy views of their storages.
class Decoder : public numpy::Decoder {
 public:
  Decoder(const io::Reader& file, const Limits& limits, Storages storages)
      : numpy::Decoder(file, limits, storages.checked), storages_(std::move(storages)) {}

 protected:
  std::optional<Value> known(std::string_view type, const pickle::Object& object) override;
  Value global(std::string_view name) override;
  Value persistent(pickle::Item id) override;

  /// A tensor as torch describes one: all in elements of `type`.
  struct Geometry {
    StorageId storage;
    const ScalarType* type;
    std::uint64_t offset;
    Shape shape;
    Shape strides;
  };
  Tensor view(Geometry geometry, bool requires_grad);
  /// A storage that is saved by itself. Without a `count`, all of its elements.
  Value bare_storage(const StorageId& id, pickle::Item count);

 private:
  const std::shared_ptr<engine::Blob>& blob(const StorageId& id);
  std::shared_ptr<const Attributes> attributes(const ScalarType& type, std::string_view location,
                                               bool requires_grad);
  Geometry geometry(pickle::Item args, const ScalarType* type = nullptr);
  std::optional<Value> tensor(std::string_view function, const pickle::Object& object);
  std::optional<Value> rebuilt(std::string_view function, const pickle::Object& object);
  std::optional<Value> parameter(pickle::Item data, bool requires_grad, pickle::Item state);
  std::optional<Value> subclass(const pickle::Object& object);
  std::optional<Value> sparse(pickle::Item args);
  std::optional<Value> quantised(pickle::Item args);
  std::optional<Value> script_value(std::string_view type, const pickle::Object& object);

  Storages storages_;
  std::unordered_map<std::string_view, std::shared_ptr<engine::Blob>> blobs_;
  /// Tensors that have bytes of their own, so that one under two names stays one.
  std::unordered_map<const void*, Tensor> resolved_;
  std::shared_ptr<const Attributes> last_attributes_;
};

}  // namespace keg::formats::torch
