#include <algorithm>
#include <bit>

#include "codec/changes.hpp"
#include "codec/floats.hpp"
#include "codec/kernels/changes.hpp"
#include "codec/marks.hpp"
#include "codec/plan.hpp"

namespace keg::codec {
namespace {

constexpr std::size_t kSampledChanges = 1024;
constexpr int kMostLowBitsOfStep = 32;
// Each class costs a pass over the chunk, and about four bytes.
constexpr int kMostClasses = 9;
constexpr std::size_t kChangesForEachClass = 48;

// What a sample of the changes shows, for each exponent of the base.
class Survey {
 public:
  Survey(const Changed& changed, const Byte* values, int exponent_bits) : shift_(8 - exponent_bits) {
    if (changed.width == 1) add<std::uint8_t>(changed, values);
    if (changed.width == 2) add<std::uint16_t>(changed, values);
    if (changed.width == 4) add<std::uint32_t>(changed, values);
  }

  // A step of one size changes small values and leaves large ones alone, so each exponent has its own odds.
  // The smallest, which nearly all change, can share a class, and so can the few largest.
  [[nodiscard]] Classes classes(const Changed& changed) const {
    if (changed.count - changed.places.size() <= changed.count / 128) return {};
    const int most = static_cast<int>(
        std::min<std::size_t>(kMostClasses - 1, changed.places.size() / kChangesForEachClass));
    // Where few have changed, the passes take most of the time, and pairs of exponents cost only 2 % in size.
    const bool is_sparse = changed.places.size() < changed.count / 8;
    const int stride = is_sparse ? 2 : 1;
    const int last = exponent_past(total_ - total_ / (is_sparse ? 6 : 24));
    const int bounds =
        std::min(most, (last - exponent_past(total_ / (is_sparse ? 8 : 16)) + stride - 1) / stride);
    Classes classes;
    for (int i = bounds - 1; i >= 0; --i) classes.starts[classes.count++] = (last - i * stride) << shift_;
    return classes;
  }

  // The mean length of the steps gives the best number of low bits, and outliers hardly move it.
  void choose_codes(Byte (&codes)[256]) const {
    Byte code = code_at(exponent_past(0));
    for (int exponent = 0; exponent < 256 >> shift_; ++exponent) {
      if (counts_[exponent] >= 4) code = code_at(exponent);
      std::fill_n(codes + (exponent << shift_), 1 << shift_, code);
    }
  }

 private:
  template <class Value>
  void add(const Changed& changed, const Byte* values) {
    const Sample sample(changed.places.size(), kSampledChanges);
    total_ = sample.size();
    for (std::size_t i = 0; i < total_; ++i) {
      const std::size_t place = changed.places[sample[i]];
      const Value old = Steps<Value>::load(changed.base, place);
      const int exponent = Steps<Value>::size_of(old) >> shift_;
      ++counts_[exponent];
      lengths_[exponent] += std::bit_width(Steps<Value>::between(old, Steps<Value>::load(values, place)) | 1);
    }
  }

  // The lowest that, with those below it, has more than so many of the sample. Else the highest in it.
  [[nodiscard]] int exponent_past(std::size_t changes) const {
    int exponent = 0;
    for (std::size_t seen = counts_[0]; seen <= changes && seen < total_;) seen += counts_[++exponent];
    return exponent;
  }

  [[nodiscard]] Byte code_at(int exponent) const {
    const std::uint32_t count = counts_[exponent];
    const std::uint32_t length = lengths_[exponent];
    // An outlier takes about 20 bits, and the unary part one for each change.
    if ((length - count) * 20 < count) return 1 | kNoUnary;
    return std::max<std::uint32_t>(1, (10 * length + 2 * count) / (10 * std::max<std::uint32_t>(count, 1)));
  }

  int shift_;
  std::size_t total_ = 0;
  std::uint32_t counts_[256] = {};
  std::uint32_t lengths_[256] = {};
};

void put_places(const Kernels& kernels, const Changed& changed, const Classes& classes, Cursor<Byte>& out) {
  put(out, classes.count, 1);
  for (int c = 1; c < classes.count; ++c) put(out, classes.starts[c], 1);
  if (classes.count == 1) return put_marks(kernels, changed.places, changed.count, out);
  thread_local Room<std::uint32_t> room;
  const std::size_t stride = changed.places.size() + 16;
  std::uint32_t* const all = room.get(classes.count * stride);
  std::uint32_t* ends[Classes::kMost];
  std::uint32_t members[Classes::kMost] = {};
  for (int c = 0; c < classes.count; ++c) ends[c] = all + c * stride;
  kernels.changes.rank(changed, classes, ends, members);
  for (int c = 0; c < classes.count; ++c) put_marks(kernels, {all + c * stride, ends[c]}, members[c], out);
}

void put_codes(const Byte (&codes)[256], Cursor<Byte>& out) {
  for (int size = 0, end = 0; size < 256; size = end) {
    while (end < 256 && codes[end] == codes[size]) ++end;
    put(out, codes[size], 1);
    put(out, end - size - 1, 1);
  }
}

// All that a chunk says before its base is looked at.
struct StepsHeader {
  int width = 0;
  Classes classes;
  Marks marks[Classes::kMost];
  Byte codes[256];
  std::span<const Byte> steps;
  const Outlier* outliers = nullptr;

  bool parse(Cursor<const Byte> in, std::size_t chunk_bytes) {
    width = static_cast<int>(get(in, 1));
    classes.count = static_cast<int>(get(in, 1));
    if ((width != 1 && width != 2 && width != 4) || chunk_bytes % width != 0) return false;
    if (classes.count < 1 || classes.count > Classes::kMost) return false;
    for (int c = 1; c < classes.count; ++c) {
      classes.starts[c] = get(in, 1);
      if (classes.starts[c] <= classes.starts[c - 1]) return false;
    }
    for (int c = 0; c < classes.count; ++c) {
      if (!marks[c].parse(in)) return false;
    }
    if (!parse_codes(in)) return false;
    steps = get_sized(in);
    return in.ok() && parse_outliers(in, chunk_bytes / width);
  }

  bool parse_codes(Cursor<const Byte>& in) {
    for (std::size_t size = 0; size < 256;) {
      const std::size_t code = get(in, 1);
      const std::size_t run = get(in, 1) + 1;
      if (!in.ok() || (code & ~kNoUnary) > kMostLowBitsOfStep || size + run > 256) return false;
      std::fill_n(codes + size, run, code);
      size += run;
    }
    return true;
  }

  bool parse_outliers(Cursor<const Byte>& in, std::size_t count) {
    thread_local Room<Outlier> room;
    Outlier* next = room.get(in.left() / 2);
    outliers = next;
    for (std::uint64_t index = 0; in.left() != 0; ++index) {
      index += get_varint(in);
      *next++ = {static_cast<std::uint32_t>(index), get_varint(in)};
      if (!in.ok() || index >= count) return false;
    }
    *next = {UINT32_MAX, 0};
    return true;
  }
};

}  // namespace

std::optional<std::size_t> steps_encode(const Kernels& kernels, std::span<const std::byte> chunk,
                                        std::span<const std::byte> base, int width, int exponent_bits,
                                        std::span<std::byte> out, std::size_t* least_xor) {
  const auto* values = reinterpret_cast<const Byte*>(chunk.data());
  Changed changed{reinterpret_cast<const Byte*>(base.data()), chunk.size() / width, width, {}};
  const Byte* bits = nullptr;
  changed.places = changed_places(kernels, values, changed.base, changed.count, width, &bits);
  if (least_xor != nullptr) *least_xor = least_xor_bytes(changed, values, bits);
  // Each change takes a bit at least.
  if (changed.places.size() / 8 > out.size()) return {};
  const Survey survey(changed, values, exponent_bits);
  Byte codes[256];
  survey.choose_codes(codes);

  Cursor<Byte> cursor({reinterpret_cast<Byte*>(out.data()), out.size()});
  put(cursor, width, 1);
  put_places(kernels, changed, survey.classes(changed), cursor);
  put_codes(codes, cursor);

  thread_local Room<Byte> step_room;
  thread_local Room<Outlier> outlier_room;
  Byte* const steps = step_room.get(8 * changed.places.size());
  Outlier* const outliers = outlier_room.get(changed.places.size());
  Outlier* end = outliers;
  put_sized(cursor, steps, kernels.changes.put_steps(changed, values, codes, steps, end));
  std::uint32_t next = 0;
  for (const Outlier outlier : std::span(outliers, end)) {
    put_varint(cursor, outlier.index - next);
    put_varint(cursor, outlier.step);
    next = outlier.index + 1;
  }
  if (!cursor.ok()) return {};
  return out.size() - cursor.left();
}

bool steps_decode(const Kernels& kernels, std::span<const std::byte> stored, std::span<std::byte> chunk,
                  bool only_check) {
  StepsHeader header;
  if (!header.parse(Cursor<const Byte>({reinterpret_cast<const Byte*>(stored.data()), stored.size()}),
                    chunk.size()))
    return false;
  if (only_check) return true;
  auto* const values = reinterpret_cast<Byte*>(chunk.data());
  Changed changed{values, chunk.size() / header.width, header.width, {}};

  thread_local Room<std::uint64_t> bit_room;
  thread_local Room<std::uint32_t> place_room;
  const Classes& classes = header.classes;
  const std::size_t stride = words_for(changed.count) + 2;
  std::uint64_t* words = bit_room.get((classes.count + 1) * stride);
  const std::uint64_t* marks[Classes::kMost];
  for (int c = 0; c < classes.count; ++c, words += stride) {
    words[stride - 2] = words[stride - 1] = 0;
    header.marks[c].decode(kernels, changed.count, words);
    marks[c] = words;
  }
  if (classes.count > 1) kernels.changes.unrank(changed, classes, marks, words);
  std::uint32_t* places = place_room.get(changed.count);
  changed.places = {places,
                    kernels.changes.list_ones(classes.count > 1 ? words : marks[0], changed.count, places)};
  kernels.changes.take_steps(changed, with_zeros(header.steps), header.codes, header.outliers, values);
  return true;
}

}  // namespace keg::codec
