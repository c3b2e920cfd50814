#include "cli/summary.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <span>
#include <utility>

#include "cli/elements.hpp"
#include "cli/inputs.hpp"
#include "cli/pieces.hpp"

namespace keg::cli {
namespace {

constexpr std::size_t kBatch = 1024;  // Numbers that are decoded at once, and stay in the first cache.

template <class Visit>
void for_each_block(DType dtype, const std::byte* data, std::size_t count, Visit visit) {
  double numbers[2 * kBatch];
  for (std::size_t first = 0; first < count; first += kBatch) {
    const std::size_t size = std::min(kBatch, count - first);
    decode(dtype, data, first, size, numbers);
    for (std::size_t i = 0; is_complex(dtype) && i < size; ++i) {
      numbers[i] = std::hypot(numbers[2 * i], numbers[2 * i + 1]);
    }
    visit(std::span(numbers, size));
  }
}

// Moves the finite numbers to the front, and counts the others.
std::span<double> keep_finite(std::span<double> numbers, Moments& dropped) {
  std::size_t kept = 0;
  std::size_t nan = 0;
  for (const double number : numbers) {
    numbers[kept] = number;
    kept += std::isfinite(number) ? 1 : 0;
    nan += std::isnan(number) ? 1 : 0;
  }
  dropped.nan += nan;
  dropped.inf += numbers.size() - kept - nan;
  return numbers.first(kept);
}

// Adds the numbers in vector lanes, which a compiler may not do by itself with floats. Returns false, and
// adds nothing, if one is not finite or a sum overflows.
bool add_quickly(std::span<const double> numbers, Moments& moments) {
  using Pair = double __attribute__((vector_size(16)));
  constexpr std::size_t kPairs = 4;
  const std::size_t count = numbers.size() - numbers.size() % (2 * kPairs);
  const auto for_each_pair = [&](auto visit) {
    for (std::size_t i = 0; i < count; i += 2 * kPairs) {
      for (std::size_t lane = 0; lane < kPairs; ++lane) {
        visit(lane, Pair{numbers[i + 2 * lane], numbers[i + 2 * lane + 1]});
      }
    }
  };
  const auto total = [](const Pair(&lanes)[kPairs]) {
    const Pair pair = lanes[0] + lanes[1] + lanes[2] + lanes[3];
    return pair[0] + pair[1];
  };
  if (count != 0) {
    Pair sums[kPairs] = {};
    Pair lows[kPairs];
    Pair highs[kPairs];
    for (std::size_t lane = 0; lane < kPairs; ++lane) lows[lane] = highs[lane] = Pair{numbers[0], numbers[0]};
    for_each_pair([&](std::size_t lane, Pair pair) {
      sums[lane] += pair;
      lows[lane] = lows[lane] < pair ? lows[lane] : pair;
      highs[lane] = highs[lane] > pair ? highs[lane] : pair;
    });
    Moments block{.finite = count};
    for (std::size_t lane = 0; lane < kPairs; ++lane) {
      block.min = std::min<long double>(block.min, std::min(lows[lane][0], lows[lane][1]));
      block.max = std::max<long double>(block.max, std::max(highs[lane][0], highs[lane][1]));
    }
    const double sum = total(sums);
    if (!std::isfinite(sum)) return false;
    // Rounding must not give a constant tensor a spread.
    const double mean = std::clamp<double>(sum / static_cast<double>(count), block.min, block.max);
    Pair squares[kPairs] = {};
    for_each_pair([&](std::size_t lane, Pair pair) { squares[lane] += (pair - mean) * (pair - mean); });
    if (!std::isfinite(total(squares))) return false;
    block.mean = mean;
    block.squared_deviations = total(squares);
    moments.add(block);
  }
  for (const double number : numbers.subspan(count)) moments.add(number);
  return true;
}

template <class T>
void set_exact_range(const std::byte* data, std::size_t count, Moments& moments) {
  const auto [min, max] = std::ranges::minmax(std::span(reinterpret_cast<const T*>(data), count));
  moments.min = min;
  moments.max = max;
}

Moments moments_of(DType dtype, const std::byte* data, std::size_t count) {
  Moments moments;
  for_each_block(dtype, data, count, [&](std::span<double> numbers) {
    if (add_quickly(numbers, moments)) return;
    numbers = keep_finite(numbers, moments);
    if (add_quickly(numbers, moments)) return;
    for (const double number : numbers) moments.add(number);
  });
  if (dtype == DType::kI64) set_exact_range<std::int64_t>(data, count, moments);
  if (dtype == DType::kU64) set_exact_range<std::uint64_t>(data, count, moments);
  return moments;
}

class Bins {
 public:
  static constexpr int kNotFinite = std::tuple_size_v<Histogram>;

  explicit Bins(const Moments& moments) {
    const long double range = moments.max - moments.min;
    // Keeps the differences and the scale finite at both ends of the doubles' range.
    factor_ = range > 0x1p1000 ? 0x1p-8 : range > 0 && range < 0x1p-1000 ? 0x1p600 : 1;
    low_ = static_cast<double>(moments.min) * factor_;
    const double width = static_cast<double>(moments.max) * factor_ - low_;
    step_ = width / kNotFinite;
    scale_ = width > 0 ? std::nextafter(kNotFinite / width, HUGE_VAL) : 0;
  }

  // The estimate errs upwards, and is then checked against its bin's lower edge.
  [[nodiscard]] int operator()(double number) const {
    const double scaled = number * factor_;
    const double place = (scaled - low_) * scale_;
    const double capped = place < kNotFinite - 1 ? place : kNotFinite - 1;
    const double estimate = static_cast<int>(capped > 0 ? capped : 0);
    const double bin = scaled < low_ + estimate * step_ ? estimate - 1 : estimate;
    // The lower bounds are for a file that changes between the passes.
    return static_cast<int>(std::abs(number) < HUGE_VAL ? (bin > 0 ? bin : 0) : kNotFinite);
  }

 private:
  double factor_;
  double low_;
  double step_;
  double scale_;
};

// The costliest loop over wide types, so it is also compiled for wider vectors.
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
void find_bins(std::span<const double> numbers, const Bins bins, int* places) {
  for (std::size_t i = 0; i < numbers.size(); ++i) places[i] = bins(numbers[i]);
}

Histogram histogram_of(DType dtype, const std::byte* data, std::size_t count, const Bins bins) {
  // Neighbours go to separate counters, so that an increment does not wait for the one before.
  constexpr std::size_t kWays = 4;
  std::uint64_t counts[kWays][Bins::kNotFinite + 1] = {};
  for_each_block(dtype, data, count, [&](std::span<double> numbers) {
    int places[kBatch];
    find_bins(numbers, bins, places);
    std::size_t i = 0;
    for (; i + kWays <= numbers.size(); i += kWays) {
      for (std::size_t way = 0; way < kWays; ++way) ++counts[way][places[i + way]];
    }
    for (; i < numbers.size(); ++i) ++counts[0][places[i]];
  });
  Histogram histogram{};
  for (const auto& way : counts) {
    for (std::size_t bin = 0; bin < histogram.size(); ++bin) histogram[bin] += way[bin];
  }
  return histogram;
}

Summary summary_of_patterns(DType dtype, const std::vector<std::uint64_t>& counts) {
  const std::span<const float> values = pattern_values(dtype);
  Summary summary;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] != 0) summary.moments.add(values[i], counts[i]);
  }
  const Bins bins(summary.moments);
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] != 0 && std::isfinite(values[i])) summary.histogram[bins(values[i])] += counts[i];
  }
  return summary;
}

// Summarises one tensor. A narrow type takes one pass, which counts each bit pattern. Any other needs its
// range before its histogram, and so a second pass unless it is one piece.
class Summariser {
 public:
  explicit Summariser(const Tensor& tensor)
      : tensor_(tensor),
        pieces_(tensor),
        counts_patterns_(element_bits(tensor.dtype()) <= 16 &&
                         tensor.element_count() >> element_bits(tensor.dtype()) >= 4 &&
                         pieces_.elements() <= std::numeric_limits<std::uint32_t>::max()) {}

  [[nodiscard]] Job first_job() const { return {pieces_.count(), tensor_.byte_size()}; }
  [[nodiscard]] Job second_job() const {
    const bool needed = !counts_patterns_ && pieces_.count() > 1 && summary_.moments.finite != 0;
    return needed ? first_job() : Job{0, 0};
  }
  [[nodiscard]] const Summary& summary() const { return summary_; }

  void first_pass(std::uint64_t number, Worker& worker, std::mutex& mutex) {
    const Tensor piece = pieces_.piece(tensor_, number);
    const std::byte* data = worker.first.read(piece);
    if (counts_patterns_) return count_patterns(piece, data, worker.counts, mutex);
    const Moments moments = moments_of(piece.dtype(), data, piece.element_count());
    if (pieces_.count() == 1) {
      summary_ = {moments, histogram_of(piece.dtype(), data, piece.element_count(), Bins(moments))};
      return;
    }
    // Pieces are added in order, so that rounding does not depend on the threads.
    const std::lock_guard lock(mutex);
    waiting_.emplace(number, moments);
    for (; !waiting_.empty() && waiting_.begin()->first == done_; waiting_.erase(done_++)) {
      summary_.moments.add(waiting_.begin()->second);
    }
  }

  void second_pass(std::uint64_t number, Worker& worker, std::mutex& mutex) {
    const Tensor piece = pieces_.piece(tensor_, number);
    const Histogram part =
        histogram_of(piece.dtype(), worker.first.read(piece), piece.element_count(), Bins(summary_.moments));
    const std::lock_guard lock(mutex);
    for (std::size_t bin = 0; bin < part.size(); ++bin) summary_.histogram[bin] += part[bin];
  }

 private:
  void count_patterns(const Tensor& piece, const std::byte* data, std::vector<std::uint32_t>& counts,
                      std::mutex& mutex) {
    const unsigned bits = element_bits(piece.dtype());
    counts.assign(std::size_t{1} << bits, 0);
    for_each_pattern(bits, data, 0, piece.element_count(),
                     [table = counts.data()](std::size_t, unsigned pattern) { ++table[pattern]; });
    {
      const std::lock_guard lock(mutex);
      patterns_.resize(counts.size());
      for (std::size_t i = 0; i < counts.size(); ++i) patterns_[i] += counts[i];
      if (++done_ != pieces_.count()) return;
    }
    summary_ = summary_of_patterns(piece.dtype(), std::exchange(patterns_, {}));
  }

  const Tensor& tensor_;
  Pieces pieces_;
  bool counts_patterns_;
  std::uint64_t done_ = 0;
  std::vector<std::uint64_t> patterns_;
  std::map<std::uint64_t, Moments> waiting_;
  Summary summary_;
};

}  // namespace

void Moments::add(long double number, std::uint64_t times) {
  if (std::isfinite(number)) return add({.finite = times, .min = number, .max = number, .mean = number});
  (std::isnan(number) ? nan : inf) += times;
}

// Chan's update, which stays accurate when the mean is large beside the spread.
void Moments::add(const Moments& other) {
  nan += other.nan;
  inf += other.inf;
  if (other.finite == 0) return;
  const long double share = static_cast<long double>(other.finite) / (finite + other.finite);
  const long double distance = other.mean - mean;
  squared_deviations += other.squared_deviations + distance * distance * finite * share;
  mean += distance * share;
  finite += other.finite;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
}

double Moments::standard_deviation() const {
  return static_cast<double>(std::sqrt(squared_deviations / finite));
}

std::vector<Summary> summarise(const std::vector<Tensor>& tensors, int threads) {
  std::vector<Summariser> summarisers(tensors.begin(), tensors.end());
  std::mutex mutex;
  const auto run = [&](const char* verb, auto job, auto pass) {
    std::vector<Job> jobs(summarisers.size());
    std::ranges::transform(summarisers, jobs.begin(), job);
    for (std::size_t i = 0; i < jobs.size(); ++i) jobs[i].is_far = storage_or_plain(tensors[i]).is_far;
    ProgressBar bar(verb);
    for_each_piece(jobs, threads, bar, [&](std::size_t tensor, std::uint64_t piece, Worker& worker) {
      (summarisers[tensor].*pass)(piece, worker, mutex);
    });
  };
  run("Measuring", &Summariser::first_job, &Summariser::first_pass);
  run("Binning", &Summariser::second_job, &Summariser::second_pass);

  std::vector<Summary> summaries(summarisers.size());
  std::ranges::transform(summarisers, summaries.begin(), &Summariser::summary);
  return summaries;
}

}  // namespace keg::cli
