#include "formats/keg/decode.hpp"

#include <algorithm>
#include <utility>

#include "core/bytes.hpp"
#include "core/dtype.hpp"
#include "core/tensor.hpp"
#include "engine/read.hpp"

namespace keg::formats::native {
namespace {

constexpr int kCodecIds = 32;
// Messages shorten a name anyway, and whole ones under a long key would take quadratic memory.
constexpr std::size_t kLongestName = 320;

Locator locate_within(const io::Reader& reader, const Limits& limits) {
  const Locator locator = locate_index(reader);
  if (locator.index_size > limits.max_header_bytes) {
    reader.fail(Code::kLimit, "the index takes {} bytes, more than {} (the limit max_header_bytes)",
                locator.index_size, limits.max_header_bytes);
  }
  return locator;
}

std::uint64_t chunk_entry_bytes(Storing storing) {
  return storing == Storing::kPlain ? 4 : storing == Storing::kCoded ? 16 : 20;
}

}  // namespace

// Fields

void Decoder::malformed(std::string_view problem) const {
  reader_->fail(Code::kCorrupt, "the index is malformed at offset {}{}: {}", locator_.index_offset + at_,
                name_.empty() ? "" : ", in " + quote(name_), problem);
}

void Decoder::skip(std::uint64_t size) {
  if (size > end_ - at_) malformed("a value runs past the end of its container");
  at_ += size;
}

std::span<const std::byte> Decoder::bytes(std::uint64_t size) {
  skip(size);
  return {pages_.get(at_ - size, size), size};
}

template <class T>
T Decoder::fixed() {
  return load_number<T>(bytes(sizeof(T)).data());
}

std::uint64_t Decoder::varint() {
  std::uint64_t number = 0;
  for (int shift = 0;; shift += 7) {
    const std::uint64_t byte = fixed<std::uint8_t>();
    if ((shift == 63 && byte > 1) || (shift > 0 && byte == 0)) malformed("a number is too long");
    number |= (byte & 0x7f) << shift;
    if (byte < 0x80) return number;
  }
}

std::int64_t Decoder::zigzag() { return from_zigzag(varint()); }

std::string_view Decoder::text() { return as_text(bytes(varint())); }

Key Decoder::key() {
  const std::uint64_t lead = varint();
  if (lead == kIntKey) return zigzag();
  if (lead % 2 != 0) malformed("a key is of no known kind");
  return as_text(bytes(lead / 2));
}

std::uint32_t Decoder::container_end() {
  const auto end = fixed<std::uint32_t>();
  if (end < at_ || end > end_) malformed("a container ends outside its parent");
  return end;
}

std::uint64_t Decoder::child_count(std::uint64_t table_entry_bytes) {
  const std::uint64_t count = varint();
  if (count > kLargestWithoutTable && count > (end_ - at_) / (table_entry_bytes + 1)) {
    malformed("a container has more children than bytes for them");
  }
  return count;
}

template <class Read>
auto Decoder::read_earlier(std::uint64_t offset, const Read& read) {
  if (whole_ || offset >= at_) malformed("a reference leads to nothing");
  const std::uint32_t end = std::exchange(end_, at_);
  const std::uint32_t at = std::exchange(at_, offset);
  auto result = read();
  at_ = at;
  end_ = end;
  return result;
}

// Nodes

Decoder::Decoder(io::ReaderPtr reader, const ReadOptions& options, Value& metadata)
    : reader_(std::move(reader)),
      locator_(locate_within(*reader_, options.limits)),
      pages_(*reader_, locator_),
      counted_with_metadata_(options.limits, reader_->name()),
      counted_(counted_with_metadata_) {
  start(0, false);
  features();
  metadata = node(0, true);
  if (!metadata.is_null() && (metadata.kind() != Value::Kind::kMap ||
                              std::ranges::any_of(metadata.as_map(), &Key::is_int, &Entry::key))) {
    malformed("the metadata is not a map with string keys");
  }
  tree_at_ = at_;
  counted_with_metadata_ = counted_;
  if (listed_codecs_ >> static_cast<int>(codec::Id::kSame) != 0) use_base(options.base, {});
}

void Decoder::use_base(Value base, std::string problem) {
  base_ = std::move(base);
  base_problem_ = std::move(problem);
  base_tensors_ = tensors_by_name(base_);
}

void Decoder::start(std::uint32_t at, bool whole) {
  at_ = at;
  end_ = pages_.size();
  whole_ = whole;
  counted_ = counted_with_metadata_;
  name_.clear();
  stored_bytes_ = 0;
  sets_.clear();
  records_.clear();
  outside_records_.clear();
}

void Decoder::forget_call() {
  const auto renew = [](auto&... members) { (std::construct_at(&members), ...); };
  renew(found_blobs_, name_, sets_, records_, outside_records_);
}

void Decoder::features() {
  for (std::uint64_t count = varint(); count > 0; --count) {
    const std::string_view feature = text();
    int id = 0;
    while (id < kCodecIds && codec::name(static_cast<codec::Id>(id)) != feature) ++id;
    if (id == kCodecIds || feature.empty()) {
      reader_->fail(Code::kUnsupported,
                    "it needs the feature {}, which this release lacks: upgrade tensorkeg", quote(feature));
    }
    listed_codecs_ |= 1U << id;
  }
}

Value Decoder::tree() {
  pages_.get(0, pages_.size());
  start(tree_at_, true);
  Value tree = node(0, false);
  if (at_ != end_) malformed("bytes follow the tree");
  records_ = {};
  return tree;
}

std::optional<Value> Decoder::find(const Path& path) {
  start(tree_at_, false);
  std::uint64_t depth = 0;
  for (const Key& key : path) {
    if (!enter(key, depth)) return {};
    push_name(key, &key == path.data());
  }
  stored_bytes_ = 0;  // what was skipped may be referred to again
  Value found = node(depth, false);
  start(tree_at_, false);
  return found;
}

Value Decoder::node(std::uint64_t depth, bool plain) {
  counted_.check_depth(depth);
  counted_.add_entries(1);
  const auto copied = [&] {
    const std::span<const std::byte> source = bytes(varint());
    return Bytes(source.begin(), source.end());
  };
  switch (const auto tag = fixed<Tag>()) {
    case Tag::kNull:
      return {};
    case Tag::kFalse:
    case Tag::kTrue:
      return tag == Tag::kTrue;
    case Tag::kInt:
      return zigzag();
    case Tag::kBigInt:
      return Value::big_int(copied());
    case Tag::kFloat:
      return fixed<double>();
    case Tag::kString:
      return text();
    case Tag::kBytes:
      return copied();
    case Tag::kTensor:
    case Tag::kTied:
      if (plain) malformed("a tensor stands where only plain data may");
      return tensor(tag);
    case Tag::kList:
    case Tag::kTuple:
    case Tag::kMap:
    case Tag::kRecord:
      return container(tag, depth + 1, plain);
  }
  malformed("a value is of no known kind");
}

Value Decoder::container(Tag tag, std::uint64_t depth, bool plain) {
  const std::uint32_t outer_end = std::exchange(end_, container_end());
  pages_.get(at_, end_ - at_);
  Value value;
  if (tag == Tag::kRecord) {
    std::string type(text());
    Value extra = node(depth, true);
    value = Record{std::move(type), node(depth, plain), std::move(extra)};
  } else if (tag == Tag::kMap) {
    value = map(depth, plain);
  } else {
    value = tag == Tag::kList ? Value(list(depth, plain)) : Value::tuple(list(depth, plain));
  }
  if (at_ != end_) malformed("a container has bytes left over");
  end_ = outer_end;
  return value;
}

std::size_t Decoder::push_name(const Key& key, bool first) {
  const std::size_t before = name_.size();
  if (before >= kLongestName) return before;
  if (!first) name_ += '.';
  key.is_int() ? name_.append(std::to_string(key.number())) : name_.append(key.text(), 0, kLongestName);
  return before;
}

List Decoder::list(std::uint64_t depth, bool plain) {
  const std::uint64_t count = child_count(4);
  const std::byte* table = count > kLargestWithoutTable ? bytes(4 * count).data() : nullptr;
  List items;
  for (std::uint64_t i = 0; i < count; ++i) {
    if (table != nullptr && load_number<std::uint32_t>(table + 4 * i) != at_)
      malformed("a list's table is wrong");
    const std::size_t before = push_name(i, name_.empty());
    items.push_back(node(depth, plain));
    name_.resize(before);
  }
  return items;
}

Map Decoder::map(std::uint64_t depth, bool plain) {
  const std::uint64_t count = child_count(8);
  const std::span<const std::byte> table = bytes(count > kLargestWithoutTable ? 8 * count : 0);
  std::vector<std::uint64_t> expected;
  Map entries;
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::uint32_t entry_at = at_;
    Key name = key();
    if (!table.empty()) expected.push_back(table_entry(name, entry_at));
    const std::size_t before = push_name(name, name_.empty());
    if (!entries.insert(std::move(name), node(depth, plain))) malformed("the key appears twice");
    name_.resize(before);
  }
  // So that looking one key up cannot give another answer than reading them all.
  std::ranges::sort(expected);
  if (as_text(std::as_bytes(std::span(expected))) != as_text(table)) malformed("a map's table is wrong");
  return entries;
}

void Decoder::skip_node() {
  switch (const auto tag = fixed<Tag>()) {
    case Tag::kBigInt:
    case Tag::kString:
    case Tag::kBytes:
      return skip(varint());
    case Tag::kTensor:
    case Tag::kTied:
      if (varint() == kNewAttributes) attribute_set();
      return tag == Tag::kTied ? static_cast<void>(varint()) : skip_record();
    case Tag::kList:
    case Tag::kTuple:
    case Tag::kMap:
    case Tag::kRecord:
      at_ = container_end();
      return;
    default:
      --at_;
      node(0, true);
  }
}

// Moves from a container to one of its children.
bool Decoder::enter(const Key& wanted, std::uint64_t& depth) {
  auto tag = fixed<Tag>();
  for (; tag == Tag::kRecord; tag = fixed<Tag>()) {
    counted_.check_depth(++depth);
    end_ = container_end();
    skip(varint());
    skip_node();
  }
  if (tag != Tag::kList && tag != Tag::kTuple && tag != Tag::kMap) return false;
  ++depth;
  end_ = container_end();
  if (tag == Tag::kMap) return enter_map(wanted);

  const std::uint64_t count = child_count(4);
  const auto position = static_cast<std::uint64_t>(wanted.number());
  if (!wanted.is_int() || position >= count) return false;
  if (count <= kLargestWithoutTable) {
    for (std::uint64_t i = 0; i < position; ++i) skip_node();
    return true;
  }
  skip(4 * position);
  const auto child = fixed<std::uint32_t>();
  skip(child - at_);
  return true;
}

bool Decoder::enter_map(const Key& wanted) {
  const std::uint64_t count = child_count(8);
  if (count <= kLargestWithoutTable) {
    for (std::uint64_t i = 0; i < count; ++i, skip_node()) {
      if (key() == wanted) return true;
    }
    return false;
  }
  const std::uint32_t table_at = at_;
  const auto entry = [&](std::uint64_t i) {
    return load_number<std::uint64_t>(pages_.get(table_at + 8 * i, 8));
  };
  const std::uint64_t least = table_entry(wanted, 0);
  std::uint64_t low = 0;
  for (std::uint64_t high = count; low < high;) {
    const std::uint64_t middle = low + (high - low) / 2;
    if (entry(middle) < least) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  // Entries with one hash lie in order, so each try moves forward.
  for (; low < count && entry(low) >> 32 == least >> 32; ++low) {
    skip(static_cast<std::uint32_t>(entry(low)) - at_);
    if (key() == wanted) return true;
  }
  return false;
}

// Tensors

std::shared_ptr<const Attributes> Decoder::attributes() {
  const std::uint64_t reference = varint();
  if (reference == kDefaultAttributes) return nullptr;
  if (reference == kNewAttributes) {
    const std::uint32_t at = at_;
    return sets_[at] = attribute_set();
  }
  if (reference >= at_) malformed("a reference leads to nothing");
  std::shared_ptr<const Attributes>& set = sets_[reference];
  if (!set) set = read_earlier(reference, [&] { return attribute_set(); });
  return set;
}

std::shared_ptr<const Attributes> Decoder::attribute_set() {
  const std::uint32_t from = at_;
  Attributes set;
  set.framework = fixed<Framework>();
  // A framework or a flag of a later release changes no value.
  if (set.framework > Framework::kJax) set.framework = Framework::kNone;
  set.requires_grad = (fixed<std::uint8_t>() & 1) != 0;
  set.saved_on.type = static_cast<Device::Type>(zigzag());
  set.saved_on.index = static_cast<std::int32_t>(zigzag());
  set.dtype_spelling = text();
  for (std::uint64_t count = varint(); count > 0; --count) {
    const std::string_view name = text();
    set.metadata.emplace_back(name, text());
  }
  claim(at_ - from);
  return share_attributes(std::move(set));
}

// No byte of a sound file belongs to two things, so what is claimed in all is bounded by its size.
void Decoder::claim(std::uint64_t size) {
  stored_bytes_ += size;
  if (stored_bytes_ > reader_->size()) malformed("the tensors claim more bytes than the file has");
}

Tensor Decoder::tensor(Tag tag) {
  std::shared_ptr<const Attributes> set = attributes();
  if (tag == Tag::kTensor) {
    const std::uint32_t at = at_;
    return records_.emplace_back(at, record(std::move(set))).second;
  }
  const std::uint64_t at = varint();
  if (at >= at_) malformed("a reference leads to nothing");
  const auto earlier = std::ranges::lower_bound(records_, at, {}, &std::pair<std::uint32_t, Tensor>::first);
  const bool seen = earlier != records_.end() && earlier->first == at;
  if (!seen && !outside_records_.contains(at)) {
    outside_records_[at] = read_earlier(at, [&] { return record(nullptr); });
  }
  Tensor::Impl tied = Tensor::Impl::of(seen ? earlier->second : outside_records_[at]);
  tied.attributes = std::move(set);
  return Tensor::Impl::make(std::move(tied));
}

Decoder::Head Decoder::head() {
  const auto number = fixed<std::uint8_t>();
  std::optional<DType> dtype = dtype_from_number(number);
  if (!dtype) {
    reader_->fail(Code::kUnsupported,
                  "tensor {} has dtype number {}, which this release lacks: upgrade tensorkeg", quote(name_),
                  number);
  }
  if (dtype->id() == DType::kOpaque) {
    const std::uint64_t size = varint();
    if (size == 0 || size > UINT32_MAX) malformed("an opaque element has no possible size");
    dtype = DType::opaque(size);
  }
  const std::uint64_t rank = varint();
  if (rank > kMaxRank) malformed("a tensor has more than 64 dimensions");
  Shape shape(rank);
  for (std::int64_t& size : shape) size = static_cast<std::int64_t>(varint());
  const auto size = dense_size(*dtype, shape);
  if (!size) malformed(fmt::format("no {} tensor can have shape {}", dtype->name(), to_string(shape)));
  return {*dtype, std::move(shape), *size};
}

void Decoder::skip_record() {
  const std::uint64_t size = head().size;
  if (size == 0) return;
  const auto storing = fixed<Storing>();
  if (storing == Storing::kPlain) varint();
  if (storing == Storing::kDelta) skip(varint());
  skip(divide_up(size, engine::kChunkBytes) * chunk_entry_bytes(storing));
}

Tensor Decoder::record(std::shared_ptr<const Attributes> attributes) {
  const std::uint32_t at = at_;
  Head found = head();
  std::shared_ptr<engine::Blob> blob = engine::make_blob(reader_, name_, 0, 0);
  blob->size = found.size;
  blob->dtype = found.dtype;
  if (found.size != 0) chunks(*blob);
  claim(at_ - at);
  if (!whole_ || !found_blobs_.empty()) {
    std::weak_ptr<engine::Blob>& known = found_blobs_[at];
    if (auto earlier = known.lock()) blob = std::move(earlier);
    known = blob;
  }
  return engine::lazy_tensor(std::move(blob), found.dtype, std::move(found.shape),
                             {.attributes = std::move(attributes)});
}

void Decoder::chunks(engine::Blob& blob) {
  const auto storing = fixed<Storing>();
  if (storing > Storing::kDelta) malformed("a tensor is stored in no known way");
  const std::uint64_t plain_offset = storing == Storing::kPlain ? varint() : 0;
  if (storing == Storing::kDelta) blob.base = base(std::string(text()), blob.dtype);
  const std::uint64_t count = divide_up(blob.size, engine::kChunkBytes);
  const std::uint64_t entry_bytes = chunk_entry_bytes(storing);
  const std::byte* entry = bytes(count * entry_bytes).data();
  blob.chunks.resize(count);
  for (std::uint64_t i = 0; i < count; ++i, entry += entry_bytes) {
    engine::Chunk& chunk = blob.chunks[i];
    const auto length =
        static_cast<std::uint32_t>(std::min(engine::kChunkBytes, blob.size - i * engine::kChunkBytes));
    if (storing == Storing::kPlain) {
      chunk = {plain_offset + i * engine::kChunkBytes, length, load_number<std::uint32_t>(entry)};
    } else {
      const auto packed = load_number<std::uint32_t>(entry + 8);
      const std::uint32_t id = packed >> 24;
      chunk = {load_number<std::uint64_t>(entry), packed & 0xffffff, load_number<std::uint32_t>(entry + 12),
               blob.base ? load_number<std::uint32_t>(entry + 16) : 0, static_cast<codec::Id>(id)};
      if (id >= kCodecIds || (listed_codecs_ >> id & 1) == 0)
        malformed("a chunk's codec is not among the features");
      if (codec::needs_base(chunk.codec) && !blob.base) malformed("a chunk needs a base, but none is named");
      if (chunk.size > length || (chunk.codec == codec::Id::kRaw && chunk.size != length)) {
        malformed("a chunk has the wrong size");
      }
    }
    if (!fits(chunk.offset, chunk.size, reader_->size() - locator_.data_offset)) {
      malformed("a chunk lies outside the file");
    }
    chunk.offset += locator_.data_offset;
    claim(chunk.size);
  }
}

std::unique_ptr<const engine::Base> Decoder::base(const std::string& name, DType dtype) const {
  auto base = std::make_unique<engine::Base>();
  base->was_given = !base_.is_null() || !base_problem_.empty();
  const auto found = base_tensors_.find(name);
  if (!base_problem_.empty()) {
    base->problem = base_problem_;
  } else if (!base->was_given) {
    base->problem =
        "it is stored as a delta: give, as the base, the file or tensors that it was made against";
  } else if (found == base_tensors_.end() || found->second == nullptr) {
    base->problem = fmt::format("wrong base: it has {} tensor called {}",
                                found == base_tensors_.end() ? "no" : "more than one", quote(name));
  } else if (found->second->dtype() != dtype) {
    base->problem = fmt::format("wrong base: expected {}, found {}", dtype.name(), describe(*found->second));
  } else {
    base->tensor = engine::streamable(*found->second);
  }
  return base;
}

}  // namespace keg::formats::native
