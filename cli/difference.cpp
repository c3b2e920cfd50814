#include "cli/difference.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>

#include "cli/elements.hpp"
#include "cli/inputs.hpp"
#include "cli/pieces.hpp"

namespace keg::cli {
namespace {

constexpr std::size_t kBlock = 512;  // Elements that are compared at once: whole bytes of any packed type.

void add(Difference& total, const Difference& part) {
  total.differing += part.differing;
  total.not_finite += part.not_finite;
  total.max_distance = std::max(total.max_distance, part.max_distance);
  total.total_distance += part.total_distance;
}

struct Side {
  DType dtype;
  const std::byte* data;

  [[nodiscard]] Side from(std::size_t element) const {
    return {dtype, data + element * element_bits(dtype) / 8};
  }
};

template <class Word>
void mark_unequal_words(const std::byte* a, const std::byte* b, std::size_t count, bool* __restrict unequal) {
  for (std::size_t i = 0; i < count; ++i) {
    Word words[2];
    std::memcpy(&words[0], a + i * sizeof(Word), sizeof(Word));
    std::memcpy(&words[1], b + i * sizeof(Word), sizeof(Word));
    unequal[i] = words[0] != words[1];
  }
}

void mark_unequal_bits(Side a, Side b, std::size_t count, bool* unequal) {
  const unsigned bits = element_bits(a.dtype);
  if (bits == 8) return mark_unequal_words<std::uint8_t>(a.data, b.data, count, unequal);
  if (bits == 16) return mark_unequal_words<std::uint16_t>(a.data, b.data, count, unequal);
  if (bits == 32) return mark_unequal_words<std::uint32_t>(a.data, b.data, count, unequal);
  if (bits == 64) return mark_unequal_words<std::uint64_t>(a.data, b.data, count, unequal);
  if (bits == 128) return mark_unequal_words<__uint128_t>(a.data, b.data, count, unequal);
  unsigned patterns[kBlock];
  for_each_pattern(bits, a.data, 0, count, [&](std::size_t i, unsigned pattern) { patterns[i] = pattern; });
  for_each_pattern(bits, b.data, 0, count,
                   [&](std::size_t i, unsigned pattern) { unequal[i] = patterns[i] != pattern; });
}

template <class T>
Difference compare_block(Side a, Side b, std::size_t count) {
  T left[2 * kBlock];
  T right[2 * kBlock];
  decode(a.dtype, a.data, 0, count, left);
  decode(b.dtype, b.data, 0, count, right);
  const bool complex = is_complex(a.dtype);

  bool unequal[kBlock];
  const auto differs = [&](std::size_t i) {
    return left[i] != right[i] && !(std::isnan(left[i]) && std::isnan(right[i]));
  };
  if (a.dtype == b.dtype) {
    mark_unequal_bits(a, b, count, unequal);
  } else {
    for (std::size_t i = 0; i < count; ++i)
      unequal[i] = complex ? differs(2 * i) || differs(2 * i + 1) : differs(i);
  }

  // Listing the unequal elements first leaves no branch that depends on which they are.
  std::uint16_t places[kBlock];
  std::size_t differing = 0;
  for (std::size_t i = 0; i < count; ++i) {
    places[differing] = static_cast<std::uint16_t>(i);
    differing += unequal[i] ? 1 : 0;
  }
  Difference difference{.differing = differing};
  double scaled_total = 0;  // Divided by the block's size, so that it cannot overflow.
  for (const std::size_t i : std::span(places, differing)) {
    const auto distance = static_cast<double>(
        complex ? std::hypot(left[2 * i] - right[2 * i], left[2 * i + 1] - right[2 * i + 1])
                : std::abs(left[i] - right[i]));
    if (std::isfinite(distance)) {
      difference.max_distance = std::max(difference.max_distance, distance);
      scaled_total += distance / kBlock;
    } else {
      ++difference.not_finite;
    }
  }
  difference.total_distance = static_cast<long double>(scaled_total) * kBlock;
  return difference;
}

Difference compare_piece(Side a, Side b, const Tensor& piece) {
  Difference difference;
  const bool same_dtype = a.dtype == b.dtype;
  if (same_dtype && std::memcmp(a.data, b.data, piece.byte_size()) == 0) return difference;
  if (!is_numeric(a.dtype)) {
    const std::size_t size = a.dtype.block_bytes();
    for (std::size_t at = 0; at < piece.byte_size(); at += size) {
      difference.differing += std::memcmp(a.data + at, b.data + at, size) != 0 ? 1 : 0;
    }
    return difference;
  }
  const bool wide = is_wide_integer(a.dtype) || is_wide_integer(b.dtype);
  const std::size_t elements = piece.element_count();
  for (std::size_t first = 0; first < elements; first += kBlock) {
    const std::size_t count = std::min(kBlock, elements - first);
    const Side left = a.from(first);
    const Side right = b.from(first);
    if (same_dtype && std::memcmp(left.data, right.data, (count * element_bits(a.dtype) + 7) / 8) == 0)
      continue;
    add(difference,
        wide ? compare_block<long double>(left, right, count) : compare_block<double>(left, right, count));
  }
  return difference;
}

}  // namespace

bool are_comparable(const Tensor& a, const Tensor& b) {
  const DType x = a.dtype();
  const DType y = b.dtype();
  return a.shape() == b.shape() &&
         (a.has_dtype_of(b) || (is_numeric(x) && is_numeric(y) && is_complex(x) == is_complex(y)));
}

std::vector<Difference> compare(const std::vector<std::pair<Tensor, Tensor>>& pairs, int threads) {
  std::vector<Pieces> pieces;
  std::vector<Job> jobs;
  jobs.reserve(pairs.size());
  for (const auto& [a, b] : pairs)
    jobs.push_back({pieces.emplace_back(a, b).count(), a.byte_size() + b.byte_size(),
                    storage_or_plain(a).is_far || storage_or_plain(b).is_far});

  // Parts are added in order afterwards, so that rounding does not depend on the threads.
  std::map<std::pair<std::size_t, std::uint64_t>, Difference> parts;
  std::mutex mutex;
  ProgressBar bar("Comparing");
  for_each_piece(jobs, threads, bar, [&](std::size_t pair, std::uint64_t number, Worker& worker) {
    const Tensor a = pieces[pair].piece(pairs[pair].first, number);
    const Tensor b = pieces[pair].piece(pairs[pair].second, number);
    const Difference part =
        compare_piece({a.dtype(), worker.first.read(a)}, {b.dtype(), worker.second.read(b)}, a);
    if (part.differing == 0) return;
    const std::lock_guard lock(mutex);
    parts[{pair, number}] = part;
  });
  std::vector<Difference> differences(pairs.size());
  for (const auto& [place, part] : parts) add(differences[place.first], part);
  return differences;
}

}  // namespace keg::cli
