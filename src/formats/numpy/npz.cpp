#include <algorithm>
#include <deque>

#include "engine/derived.hpp"
#include "formats/flat.hpp"
#include "formats/numpy/decoder.hpp"
#include "formats/numpy/header.hpp"
#include "formats/numpy/numpy.hpp"
#include "formats/zip/contents.hpp"
#include "formats/zip/records.hpp"
#include "formats/zip/writer.hpp"

namespace keg::formats::numpy {
namespace {

constexpr std::string_view kSuffix = ".npy";

bool is_array(std::string_view name) { return name.ends_with(kSuffix); }

bool recognise_npz(const io::Reader& reader, std::string_view head) {
  if (head.starts_with(zip::End::kSignature)) return true;  // np.savez of nothing
  const auto first = zip::beginning(head);
  return first && (is_array(first->name) || std::ranges::any_of(zip::names(reader), is_array));
}

// Stands for an array whose header is damaged, so that the others can be read. Reading it gives the error.
// Its dtype is one that every format holds, so that a conversion fails instead of dropping it.
Tensor unreadable(const io::ReaderPtr& reader, const zip::Entry& entry, const std::string& name,
                  const Error& error) {
  const std::uint64_t size = std::max<std::uint64_t>(entry.stored_size, 1);
  const auto refuse = [error](std::uint64_t, std::span<std::byte>, bool) { throw error; };
  auto blob =
      engine::derived_blob({.inputs = {engine::stored_bytes(reader, 0, 0)}, .make = refuse}, name, size);
  return engine::lazy_tensor(std::move(blob), DType::kU8, {static_cast<std::int64_t>(size)});
}

class Opener {
 public:
  Opener(const io::ReaderPtr& reader, const Limits& limits)
      : reader_(reader), limits_(limits), decoder_(*reader, limits, true) {}

  Value read(const zip::Entry& entry, const std::string& name) {
    if (!is_array(entry.name)) {
      count_bytes(entry.size);
      return zip::read_entry(*reader_, entry, limits_);
    }
    try {
      return array(entry, name);
    } catch (const Error& error) {
      if (error.code() == Code::kCancelled || error.code() == Code::kIo) throw;
      // If the checksum holds, the entry was written like this.
      try {
        io::Cursor cursor(*reader_);
        zip::EntryStream(*reader_, cursor, entry, name).finish();
      } catch (const Error& damage) {
        if (damage.code() == Code::kCorrupt) return unreadable(reader_, entry, name, damage);
      }
      throw;
    }
  }

 private:
  Value array(const zip::Entry& entry, const std::string& name) {
    // One cursor for all the headers joins the reads of small arrays.
    if (!cursor_ || cursor_->offset() > entry.offset) cursor_.emplace(*reader_);
    // The engine cannot join the reads of deflated entries. Where each read is slow, the small ones, which
    // the cursor has fetched anyway, are kept.
    constexpr std::uint64_t kSmallEntry = 128 << 10;
    const bool is_slow = reader_->access(entry.offset, 0) == io::Reader::Access::kLarge;
    if (!entry.deflated || !is_slow || entry.stored_size > std::min(kSmallEntry, room_to_keep_)) {
      return array_in(reader_, *cursor_, entry, name);
    }
    room_to_keep_ -= entry.stored_size;
    cursor_->skip(entry.offset - cursor_->offset());
    const std::span<const std::byte> stored = cursor_->bytes(entry.stored_size);
    const auto kept = std::make_shared<Bytes>(stored.begin(), stored.end());
    const io::ReaderPtr memory = io::memory_reader(reader_->name(), {kept->data(), kept}, kept->size());
    io::Cursor cursor(*memory);
    zip::Entry moved = entry;
    moved.offset = 0;
    return array_in(memory, cursor, moved, name);
  }

  Value array_in(const io::ReaderPtr& reader, io::Cursor& cursor, const zip::Entry& entry,
                 const std::string& name) {
    zip::EntryStream stream(*reader, cursor, entry, name);
    std::vector<std::byte> buffer;
    const auto take = [&](std::uint64_t size) {
      buffer.resize(size);
      stream.read(buffer);
      return as_text(buffer);
    };
    Header header = read_header(*reader_, name, take, limits_);
    if (!header.element) {
      count_bytes(stream.remaining());
      take(stream.remaining());
      stream.finish();
      return decoder_.decode(graphs_.emplace_back(pickle::Graph::of_bytes(reader_->name(), buffer, limits_)),
                             name);
    }
    // Nothing would read an empty array later.
    if (stream.remaining() == 0) stream.finish();
    auto blob = zip::make_blob(reader, entry, name, {entry.size - stream.remaining(), stream.crc()});
    return lazy_array(std::move(blob), *header.element, std::move(header.shape), header.fortran_order);
  }

  void count_bytes(std::uint64_t size) {
    if (!fits(bytes_, size, limits_.max_header_bytes)) {
      reader_->fail(Code::kLimit,
                    "pickles and other entries take more than {} bytes (the limit max_header_bytes)",
                    limits_.max_header_bytes);
    }
    bytes_ += size;
  }

  const io::ReaderPtr& reader_;
  const Limits& limits_;
  std::optional<io::Cursor> cursor_;
  std::uint64_t bytes_ = 0;
  std::uint64_t room_to_keep_ = 64 << 20;
  std::deque<pickle::Graph> graphs_;
  Decoder decoder_;
};

std::unique_ptr<Index> open_npz(const io::ReaderPtr& reader, const ReadOptions& options) {
  const zip::Directory directory(*reader, options.limits);
  TreeLimits(options.limits, reader->name()).add_entries(1 + directory.entries().size());
  Opener opener(reader, options.limits);
  Map arrays;
  for (const zip::Entry& entry : directory.entries()) {
    const std::string name =
        entry.name.substr(0, entry.name.size() - (is_array(entry.name) ? kSuffix.size() : 0));
    if (!arrays.insert(name, opener.read(entry, name))) {
      reader->fail(Code::kCorrupt, "two entries have the name {}", quote(name));
    }
  }
  auto index = std::make_unique<Index>(std::move(arrays));
  index->has_checksum = true;
  return index;
}

std::string objection(const Named& one) {
  // Python's zipfile cuts a name at a NUL.
  if (one.name.size() + kSuffix.size() > zip::kLongestName) return "a name of over 65,531 bytes";
  if (one.name.find('\0') != std::string::npos || !is_utf8(one.name)) return "a name that is not text";
  if (one.name.starts_with("__MACOSX/")) return "a name that macOS reserves in zip files";
  return objection_to(one.tensor);
}

void write_npz(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  refuse_metadata(options, "npz");
  if (options.compression == Compression::kZstd) {
    fail(Code::kUnsupported, "npz cannot be compressed with zstd: the compression \"auto\" deflates it");
  }
  std::vector<zip::Member> members;
  for (Named& one : flatten(tree, options, {.format = "npz", .objection = objection})) {
    // A bare tensor gets the name that np.savez would give it.
    const std::string name = unwrap(tree).is_tensor() ? "arr_0" : one.name;
    members.push_back(
        {name + std::string(kSuffix), header_of(one.tensor, options.limits), std::move(one.tensor)});
  }
  if (options.compression == Compression::kNone) return zip::write_stored(members, true, options, target);
  zip::write_deflated(members, options, target);
}

}  // namespace

const Format kNpz{.name = "npz",
                  .extensions = {".npz"},
                  .recognise = recognise_npz,
                  .open = open_npz,
                  .write = write_npz,
                  .compresses = true};

}  // namespace keg::formats::numpy
