#include "archive/merge.hpp"

#include <algorithm>
#include <random>
#include <unordered_map>

#include "core/bytes.hpp"
#include "core/strided.hpp"
#include "core/tensor.hpp"
#include "engine/read.hpp"
#include "io/memory.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::archive {
namespace {

using Group = std::vector<const Piece*>;

// The bytes of a whole tensor, served by its pieces. Reads are large, since each touches a chunk or more of
// every piece that it crosses.
class MergedReader final : public io::Reader {
 public:
  MergedReader(std::string name, std::uint64_t size, const Group& group) : Reader(std::move(name), size) {
    const Shape strides = dense_strides(group[0]->whole);
    for (const Piece* piece : group) {
      const Tensor& tensor = piece->value.as_tensor();
      if (tensor.byte_size() == 0) continue;
      std::int64_t first = 0;
      for (std::size_t i = 0; i < strides.size(); ++i) first += piece->offset[i] * strides[i];
      const DType dtype = tensor.dtype();
      parts_.push_back({tensor, Runs(dtype, tensor.shape(), strides),
                        first / dtype.block_elements() * dtype.block_bytes()});
    }
  }

  Access access(std::uint64_t /*offset*/, std::uint64_t /*size*/) const override { return Access::kLarge; }
  // The shards of one save are made alike.
  std::optional<io::Audience> audience() const override {
    return parts_.empty() ? std::nullopt : Tensor::Impl::of(parts_[0].tensor).blob->reader->audience();
  }

 private:
  struct Part {
    Tensor tensor;
    Runs runs;  // in the whole
    std::int64_t start;
  };

  void fill(std::uint64_t offset, std::span<std::byte> out) const override { gather(offset, out, true); }
  void fill_unchecked(std::uint64_t offset, std::span<std::byte> out) const override {
    gather(offset, out, false);
  }

  // Any range of the whole is one range of each piece's own bytes.
  void gather(std::uint64_t offset, std::span<std::byte> out, bool verify) const {
    engine::Control serial;
    io::Buffer scratch;
    for (const Part& part : parts_) {
      const std::int64_t skipped = static_cast<std::int64_t>(offset) - part.start;
      const std::uint64_t first = part.runs.position_at(skipped);
      const std::uint64_t size = part.runs.position_at(skipped + std::ssize(out)) - first;
      if (size == 0) continue;
      const bool direct = part.runs.is_one_run();
      const engine::Range range{&part.tensor, first, size,
                                direct ? out.data() + (first - skipped) : scratch.get(size).data()};
      engine::read_ranges({&range, 1}, verify, serial, true);
      if (!direct) part.runs.scatter(out.data() - skipped, first, {range.to, size});
    }
  }

  std::vector<Part> parts_;
};

// Boxes cover a tensor exactly once if, for any f, the products over the axes of f(end) - f(start) add up to
// the tensor's own. Trying one random f takes linear time, and is fooled less than once in 2^55.
bool covers_once(const Group& group) {
  constexpr std::uint64_t kPrime = (std::uint64_t{1} << 61) - 1;
  static const std::uint64_t kSeed = std::uint64_t{std::random_device()()} << 32 | std::random_device()();
  const auto f = [](std::uint64_t axis, std::uint64_t at) {
    std::uint64_t bits = kSeed;
    for (const std::uint64_t word : {axis, at, kSeed}) {
      bits = (bits ^ word) * 0xd6e8feb86659fd93;
      bits ^= bits >> 32;
    }
    return bits % kPrime;
  };
  const auto product = [&](const Shape& offset, const Shape& shape) {
    std::uint64_t result = 1;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      result = __uint128_t{result} * (kPrime + f(i, offset[i] + shape[i]) - f(i, offset[i])) % kPrime;
    }
    return result;
  };
  std::uint64_t sum = 0;
  for (const Piece* piece : group) {
    const Tensor& tensor = piece->value.as_tensor();
    if (tensor.byte_size() != 0) sum = (sum + product(piece->offset, tensor.shape())) % kPrime;
  }
  return sum == product(Shape(group[0]->whole.size()), group[0]->whole);
}

class Merger {
 public:
  explicit Merger(const std::string& name) : name_(name) {}

  // The pieces' paths agree in their first `depth` keys.
  [[nodiscard]] Value build(const Group& group, std::size_t depth) const {
    const auto ends = [&](const Piece* piece) { return piece->path.size() == depth; };
    if (const auto leaf = std::ranges::find_if(group, ends); leaf != group.end()) {
      if (!std::ranges::all_of(group, ends)) refuse(**leaf, "it is saved whole, and has parts saved too");
      return join(group);
    }
    Map children;
    std::vector<Group> groups;
    bool is_list = !group.empty();
    std::uint64_t highest = 0;
    for (const Piece* piece : group) {
      const Key& key = piece->path[depth];
      if (children.insert(key, groups.size())) groups.emplace_back();
      groups[children.find(key)->as_int()].push_back(piece);
      is_list = is_list && key.is_int();
      highest = std::max<std::uint64_t>(highest, key.number());
    }
    for (Entry& child : children) child.value = build(groups[child.value.as_int()], depth + 1);
    if (!is_list || highest != children.size() - 1) return children;
    List items(children.size());
    for (Entry& child : children) items[child.key.number()] = std::move(child.value);
    return items;
  }

 private:
  [[noreturn]] void refuse(const Piece& piece, std::string_view problem) const {
    fail(Code::kCorrupt, "{}: {}: {}", printable(name_), describe(piece.path), problem);
  }

  void check_cover(const Group& group) const {
    const Piece& first = *group[0];
    if (std::ranges::any_of(group, [](const Piece* piece) { return piece->whole.empty(); })) {
      refuse(first, "it is saved more than once");
    }
    const DType dtype = first.value.as_tensor().dtype();
    __uint128_t held = 0;
    for (const Piece* piece : group) {
      const Tensor& tensor = piece->value.as_tensor();
      if (tensor.dtype() != dtype || piece->whole != first.whole) {
        refuse(first, fmt::format("it is {} {} in one piece, and {} {} in another", dtype.name(),
                                  to_string(first.whole), tensor.dtype().name(), to_string(piece->whole)));
      }
      held += tensor.element_count();
    }
    std::uint64_t count = 1;
    for (const std::int64_t size : first.whole) count *= size;
    if (held < count) {
      refuse(first, fmt::format("the shards leave a gap: they hold {} of the {} elements of shape {}",
                                static_cast<std::uint64_t>(held), count, to_string(first.whole)));
    }
    if (held > count || !covers_once(group)) refuse(first, "its pieces overlap");
  }

  [[nodiscard]] Value join(const Group& group) const {
    const Piece& first = *group[0];
    if (group.size() == 1 && first.whole.empty()) return first.value;
    check_cover(group);
    engine::Blob::Inner stored{"raw", 0, true};
    for (const Piece* piece : group) {
      const Tensor& tensor = piece->value.as_tensor();
      if (tensor.shape() == first.whole) return tensor;
      const Storage storage = storage_of(tensor);
      stored.stored_bytes += storage.stored_bytes;
      for (const std::string& codec : storage.codecs) stored.codec = codec != "raw" ? codec : stored.codec;
    }
    const Tensor& like = first.value.as_tensor();
    const std::uint64_t size = *dense_size(like.dtype(), first.whole);
    auto blob =
        engine::make_blob(std::make_shared<MergedReader>(name_, size, group), to_string(first.path), 0, size);
    blob->inner = std::make_unique<engine::Blob::Inner>(std::move(stored));
    return engine::lazy_tensor(std::move(blob), like.dtype(), first.whole,
                               {.attributes = Tensor::Impl::of(like).attributes});
  }

  const std::string& name_;
};

}  // namespace

std::string fault_of(const Piece& piece) {
  if (piece.whole.empty() && piece.offset.empty()) return {};
  if (!piece.value.is_tensor()) return "only a tensor can be cut into pieces";
  const Tensor& tensor = piece.value.as_tensor();
  const Shape& shape = tensor.shape();
  bool inside = shape.size() == piece.whole.size() && shape.size() == piece.offset.size() &&
                dense_size(tensor.dtype(), piece.whole);
  // An empty piece lies nowhere, so its offset says nothing.
  for (std::size_t i = 0; inside && i < shape.size() && tensor.byte_size() != 0; ++i) {
    inside = fits(piece.offset[i], shape[i], piece.whole[i]);
  }
  if (!inside) {
    return fmt::format("a piece of shape {} at {} does not fit in shape {}", to_string(shape),
                       to_string(piece.offset), to_string(piece.whole));
  }
  const std::int64_t block = tensor.dtype().block_elements();
  if (shape != piece.whole &&
      (shape.back() % block != 0 || piece.offset.back() % block != 0 || piece.whole.back() % block != 0)) {
    return fmt::format("{} is stored in blocks of {} elements, which a piece cannot split",
                       tensor.dtype().name(), block);
  }
  return {};
}

Value merge(const std::vector<Piece>& pieces, const std::string& name) {
  Group all;
  all.reserve(pieces.size());
  for (const Piece& piece : pieces) all.push_back(&piece);
  return Merger(name).build(all, 0);
}

}  // namespace keg::archive
