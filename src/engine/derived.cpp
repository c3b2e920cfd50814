#include "engine/derived.hpp"

#include <algorithm>
#include <cstring>

#include "core/tensor.hpp"
#include "io/memory.hpp"

namespace keg::engine {
namespace {

class DerivedReader final : public io::Reader {
 public:
  DerivedReader(std::string name, std::uint64_t size, std::shared_ptr<const Derivation> derivation)
      : Reader(std::move(name), size), derivation_(std::move(derivation)) {
    if (derivation_->is_at_hand) return;
    for (const Tensor& input : derivation_->inputs) {
      for_each_origin(input, [&](const Reader& origin) {
        is_remote_ = is_remote_ || origin.is_remote();
        is_far_ = is_far_ || origin.is_far();
      });
    }
  }

  bool is_remote() const override { return is_remote_; }
  bool is_far() const override { return is_far_; }
  // Each read touches a chunk or more of every input that it crosses.
  Access access(std::uint64_t /*offset*/, std::uint64_t /*size*/) const override {
    return derivation_->is_whole ? Access::kPieces : Access::kLarge;
  }

 private:
  void fill(std::uint64_t offset, std::span<std::byte> out) const override { serve(offset, out, true); }
  void fill_unchecked(std::uint64_t offset, std::span<std::byte> out) const override {
    serve(offset, out, false);
  }

  void serve(std::uint64_t offset, std::span<std::byte> out, bool verify) const {
    if (!derivation_->is_whole || out.size() == size()) return derivation_->make(offset, out, verify);
    std::unique_lock lock = mutex_.lock_unless_cancelled();
    if (mutex_.was_abandoned()) std::construct_at(&made_);
    if (!made_ || (verify && !is_verified_)) {
      auto made = std::make_shared<io::Buffer>();
      derivation_->make(0, made->get(size()), verify);
      made_ = std::move(made);
      is_verified_ = verify;
      unread_ = size();
    }
    const std::shared_ptr<io::Buffer> made = made_;
    unread_ -= std::min<std::uint64_t>(unread_, out.size());
    if (unread_ == 0) made_.reset();
    lock.unlock();
    std::memcpy(out.data(), made->get(size()).data() + offset, out.size());
  }

  std::shared_ptr<const Derivation> derivation_;
  bool is_remote_ = false;
  bool is_far_ = false;
  mutable io::Mutex mutex_;
  mutable std::shared_ptr<io::Buffer> made_;
  mutable bool is_verified_ = false;
  mutable std::uint64_t unread_ = 0;
};

}  // namespace

std::shared_ptr<Blob> derived_blob(Derivation derivation, std::string name, std::uint64_t size,
                                   std::string file) {
  if (file.empty()) file = Tensor::Impl::of(derivation.inputs.at(0)).blob->reader->name();
  auto shared = std::make_shared<const Derivation>(std::move(derivation));
  auto blob =
      make_blob(std::make_shared<DerivedReader>(std::move(file), size, shared), std::move(name), 0, size);
  blob->derivation = std::move(shared);
  return blob;
}

Tensor stored_bytes(const io::ReaderPtr& reader, std::uint64_t offset, std::uint64_t size) {
  return lazy_tensor(make_blob(reader, {}, offset, size), DType::kU8, {static_cast<std::int64_t>(size)});
}

void for_each_origin(const Tensor& tensor, const std::function<void(const io::Reader&)>& visit) {
  for (const Blob* blob = Tensor::Impl::of(tensor).blob.get(); blob != nullptr; blob = blob->below()) {
    if (!blob->derivation) {
      visit(*blob->reader);
      continue;
    }
    for (const Tensor& input : blob->derivation->inputs) for_each_origin(input, visit);
  }
}

bool is_far(const Tensor& tensor) {
  for (const Blob* blob = Tensor::Impl::of(tensor).blob.get(); blob != nullptr; blob = blob->below()) {
    if (blob->reader->is_far()) return true;
  }
  return false;
}

}  // namespace keg::engine
