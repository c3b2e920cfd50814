#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/control.hpp"
#include "engine/read.hpp"
#include "io/staging.hpp"

// Making sure of tensors before they are read over something that matters.
namespace keg::engine {

/// Gives tensors that are fetched once, however often they are read.
class Staging {
 public:
  /// An equal tensor: the same one, unless it or a base of it is remote.
  Tensor staged(const Tensor& tensor);
  /// Call it once `check` has read them.
  void start_again();

 private:
  std::shared_ptr<Blob> staged_alone(const Blob& blob);

  // The keys are kept alive, so that no address is used twice.
  std::unordered_map<std::shared_ptr<Blob>, std::shared_ptr<Blob>> blobs_;
  std::unordered_map<io::ReaderPtr, io::ReaderPtr> readers_;
  std::shared_ptr<io::Stage> stage_;
};

/// Throws whatever reading the sources of these copies would, but for a new failure of the disk. Bytes that
/// nothing could find fault with are not read.
void check(std::span<const Copy> copies, bool verify, Control& control);

/// Whether two tensors of one dtype and shape have the same bytes, wherever they are.
bool have_same_values(const Tensor& a, const Tensor& b, bool verify, Control& control);

}  // namespace keg::engine
