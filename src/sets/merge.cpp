#include "sets/merge.hpp"

#include <algorithm>
#include <random>
#include <unordered_map>

#include "core/bytes.hpp"
#include "core/once.hpp"
#include "core/strided.hpp"
#include "core/tensor.hpp"
#include "engine/derived.hpp"
#include "engine/read.hpp"
#include "io/memory.hpp"

namespace keg::sets {
namespace {

using Group = std::vector<const Piece*>;

struct PlacedPiece {
  Tensor tensor;
  Runs runs;  // in the whole
  std::int64_t start;
};

// Any range of the whole is one range of each piece's own bytes.
void gather(const std::vector<PlacedPiece>& parts, std::uint64_t offset, std::span<std::byte> out,
            bool verify) {
  engine::Control serial;
  io::Buffer scratch;
  for (const PlacedPiece& part : parts) {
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

// The bytes of a whole tensor, from its pieces.
engine::Derivation joining(const Group& group) {
  engine::Derivation derivation;
  std::vector<PlacedPiece> parts;
  const Shape strides = dense_strides(group[0]->whole);
  for (const Piece* piece : group) {
    const Tensor& tensor = piece->value.as_tensor();
    if (tensor.byte_size() == 0) continue;
    std::int64_t first = 0;
    for (std::size_t i = 0; i < strides.size(); ++i) first += piece->offset[i] * strides[i];
    const DType dtype = tensor.dtype();
    parts.push_back(
        {tensor, Runs(dtype, tensor.shape(), strides), first / dtype.block_elements() * dtype.block_bytes()});
    derivation.inputs.push_back(tensor);
  }
  derivation.make = std::bind_front(gather, std::move(parts));
  return derivation;
}

// Boxes cover a tensor exactly once if, for any f, the products over the axes of f(end) - f(start) add up to
// the tensor's own. Trying one random f takes linear time, and is fooled less than once in 2^55.
bool covers_once(const Group& group) {
  constexpr std::uint64_t kPrime = (std::uint64_t{1} << 61) - 1;
  const std::uint64_t seed =
      once([] { return std::uint64_t{std::random_device()()} << 32 | std::random_device()(); });
  const auto f = [seed](std::uint64_t axis, std::uint64_t at) {
    std::uint64_t bits = seed;
    for (const std::uint64_t word : {axis, at, seed}) {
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
  [[nodiscard]] Value build(Group group, std::size_t depth) const {
    const auto ends = [&](const Piece* piece) { return piece->path.size() == depth; };
    const bool is_map = std::erase_if(group, [&](const Piece* piece) {
                          return ends(piece) && piece->value.kind() == Value::Kind::kRecord &&
                                 piece->value.as_record().type == kMapType;
                        }) != 0;
    if (const auto leaf = std::ranges::find_if(group, ends); leaf != group.end()) {
      if (!std::ranges::all_of(group, ends)) refuse(**leaf, "it is saved whole, and has parts saved too");
      return join(group);
    }
    Map children;
    std::vector<Group> groups;
    bool is_list = !group.empty() && !is_map;
    std::uint64_t highest = 0;
    for (const Piece* piece : group) {
      const Key& key = piece->path[depth];
      if (children.insert(key, groups.size())) groups.emplace_back();
      groups[children.find(key)->as_int()].push_back(piece);
      is_list = is_list && key.is_int();
      highest = std::max<std::uint64_t>(highest, key.number());
    }
    for (Entry& child : children) child.value = build(std::move(groups[child.value.as_int()]), depth + 1);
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
    engine::Blob::Stored stored{"raw", 0, true};
    for (const Piece* piece : group) {
      const Tensor& tensor = piece->value.as_tensor();
      if (tensor.shape() == first.whole) return tensor;
      const engine::Blob& blob = *Tensor::Impl::of(tensor).blob;
      if (blob.stored) {
        stored.bytes += blob.stored->bytes;
        if (blob.stored->codec != "raw") stored.codec = blob.stored->codec;
      }
      for (const engine::Chunk& chunk : blob.chunks) {
        stored.bytes += chunk.size;
        if (chunk.codec != codec::Id::kRaw) stored.codec = codec::name(chunk.codec);
      }
    }
    const Tensor& like = first.value.as_tensor();
    const std::uint64_t size = *dense_size(like.dtype(), first.whole);
    auto blob = engine::derived_blob(joining(group), to_string(first.path), size, name_);
    blob->stored = std::make_unique<engine::Blob::Stored>(std::move(stored));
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
  return Merger(name).build(std::move(all), 0);
}

}  // namespace keg::sets
