#include "series/follow/patch.hpp"

#include <bit>
#include <cstring>

#include "codec/marks.hpp"
#include "core/strided.hpp"

namespace keg::series {
namespace {

// Above one change in this many, copying all is faster than placing each.
constexpr std::size_t kDenseRatio = 8;

template <std::size_t kUnit>
void place_values(std::span<const std::uint32_t> places, const std::byte* values, std::byte* to) {
  constexpr std::size_t kAhead = 24;
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (i + kAhead < places.size()) __builtin_prefetch(to + places[i + kAhead] * kUnit, 1);
    std::memcpy(to + places[i] * kUnit, values + i * kUnit, kUnit);
  }
}

template <std::size_t kUnit>
void pick_values(std::span<const std::uint32_t> places, const std::byte* from, std::byte* values) {
  for (std::size_t i = 0; i < places.size(); ++i)
    std::memcpy(values + i * kUnit, from + places[i] * kUnit, kUnit);
}

}  // namespace

int unit_of(DType dtype) {
  const bool is_number = dtype.block_elements() == 1 && dtype.block_bytes() == dtype.alignment();
  return is_number && dtype.block_bytes() <= codec::kMaxValueBytes ? static_cast<int>(dtype.block_bytes())
                                                                   : 1;
}

Patch::Patch(std::uint64_t position, std::span<const std::byte> values, int unit, const std::byte* a,
             const std::byte* b)
    : position_(position), unit_(unit), count_(values.size() / unit) {
  const std::size_t units = count_;
  std::span<const std::uint64_t> words;
  if (a != nullptr) {
    words = codec::changed_bits(codec::chosen_kernels(), reinterpret_cast<const codec::Byte*>(a),
                                reinterpret_cast<const codec::Byte*>(b), units, unit, count_);
  }
  if (count_ * kDenseRatio > units) {
    values_.assign(values.begin(), values.end());
    if (count_ != units) marks_.assign(words.begin(), words.end());
  } else if (count_ != 0) {
    places_.resize(count_ + codec::kPadding);
    places_.resize(codec::chosen_kernels().changes.list_ones(words.data(), units, places_.data()));
    values_.resize(count_ * unit);
    constexpr decltype(&pick_values<1>) kByUnit[] = {pick_values<1>, pick_values<2>, pick_values<4>,
                                                     pick_values<8>};
    kByUnit[std::countr_zero(unit_)](places_, values.data(), values_.data());
  }
}

void Patch::apply(const Tensor& tensor) const {
  if (count_ == 0) return;
  if (tensor.is_dense() && !is_dense()) {
    constexpr decltype(&place_values<1>) kByUnit[] = {place_values<1>, place_values<2>, place_values<4>,
                                                      place_values<8>};
    return kByUnit[std::countr_zero(unit_)](places_, values_.data(), tensor.data() + position_);
  }
  const Runs runs(tensor);
  if (is_dense()) return runs.scatter(tensor.data(), position_, values_);
  for (std::size_t i = 0; i < count_; ++i)
    std::memcpy(tensor.data() + runs.offset_of(position_ + places_[i] * unit_), &values_[i * unit_], unit_);
}

void Patch::for_each(const std::function<void(std::uint64_t, const std::byte*)>& visit) const {
  for (std::size_t i = 0; i < values_.size() / unit_; ++i) {
    if (marks_.empty() || (marks_[i / 64] >> i % 64 & 1) != 0)
      visit(position_ / unit_ + (is_dense() ? i : places_[i]), &values_[i * unit_]);
  }
}

}  // namespace keg::series
