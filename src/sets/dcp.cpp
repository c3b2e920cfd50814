#include "sets/dcp.hpp"

#include <algorithm>
#include <mutex>

#include "core/sizes.hpp"
#include "core/tensor.hpp"
#include "core/tree.hpp"
#include "formats/torch/dcp_piece.hpp"
#include "formats/torch/torch.hpp"
#include "sets/folder_names.hpp"
#include "sets/merge.hpp"

namespace keg::sets {
namespace {

using formats::torch::DcpItem;
using formats::torch::DcpPiece;

class DcpFolder {
 public:
  DcpFolder(const File& metadata, const ReadOptions& options)
      : reader_(metadata.reader),
        options_(options),
        metadata_(formats::torch::read_dcp_metadata(*reader_, options.limits)),
        contents_(metadata_.files.size()),
        files_(metadata_.files.size()),
        values_(metadata_.items.size()),
        left_(options.limits),
        counted_(options.limits, reader_->name()) {
    for (const DcpItem& item : metadata_.items) {
      for (const DcpPiece& piece : item.pieces) contents_[piece.file].push_back({&item, &piece});
    }
    for (std::size_t file = 0; file < files_.size(); ++file) put_in_order(file);
    const store::Siblings siblings(metadata.location.value());
    for_each_shard(siblings.member(), files_.size(), options.threads, [&](std::size_t file) {
      open_file(siblings, file);
      read_values(file);
    });
  }

  formats::Opened finish() && {
    std::vector<Piece> pieces;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const DcpItem& item = metadata_.items[i];
      if (item.type == nullptr) {
        pieces.push_back({item.path, std::move(values_[i])});
      } else {
        add_tensor(item, pieces);
      }
    }
    formats::Opened opened{&formats::torch::kTorch,
                           std::make_unique<formats::Index>(merge(pieces, reader_->name())), reader_->size(),
                           reader_->stamp()};
    TreeLimits(options_.limits, reader_->name()).add_tree(opened.index->tree());
    for (const io::ReaderPtr& file : files_) {
      opened.bytes += file->size();
      opened.stamp = io::stamp_with(opened.stamp, file->stamp());
    }
    return opened;
  }

 private:
  struct Stored {
    const DcpItem* item;
    const DcpPiece* piece;
    [[nodiscard]] std::uint64_t start() const { return piece->start; }
    [[nodiscard]] std::uint64_t end() const { return piece->start + piece->length; }
  };

  void put_in_order(std::size_t file) {
    const std::string& name = metadata_.files[file];
    if (!stays_inside(name))
      reader_->fail(Code::kCorrupt, "the shard {} is not inside its folder", quote(name));
    std::ranges::stable_sort(contents_[file], {}, &Stored::start);
    const Stored* last = nullptr;
    for (const Stored& one : contents_[file]) {
      const formats::torch::ScalarType* type = one.item->type;
      // A file of torch.save is longer than its tensor.
      if (type != nullptr && !one.piece->is_zstd &&
          dense_size(type->dtype(), in_our_elements(*type, one.piece->shape)) == one.piece->length) {
        reader_->fail(Code::kUnsupported,
                      "it was saved with SerializationFormat.SAFETENSORS, which records no place for {}",
                      quote(one.item->name));
      }
      if (last != nullptr && one.start() < last->end()) {
        reader_->fail(Code::kCorrupt, "pieces of {} and {} overlap in the shard {}", quote(last->item->name),
                      quote(one.item->name), quote(name));
      }
      last = &one;
    }
  }

  void open_file(const store::Siblings& siblings, std::size_t file) {
    files_[file] = open_shard(siblings, metadata_.files[file]);
    const io::Reader& reader = *files_[file];
    const std::uint64_t expected = contents_[file].back().end();
    if (reader.size() >= expected) return;
    const auto first = std::ranges::upper_bound(contents_[file], reader.size(), {}, &Stored::end);
    reader.expect(0, expected, quote(first->item->name));
  }

  // An optimizer's options come to thousands of small pieces, which lie together.
  void read_values(std::size_t file) {
    const std::uint64_t most = sizes().task;
    std::span<const Stored> rest = contents_[file];
    while (!rest.empty()) {
      const std::uint64_t start = rest[0].start();
      const auto is_value = [](const Stored& one) { return one.item->type == nullptr; };
      std::size_t count = 0;
      while (count < rest.size() && is_value(rest[count]) && rest[count].end() - start <= most) ++count;
      io::Prefetched run;
      if (count != 0) run.fetch(*files_[file], start, rest[count - 1].end() - start);
      count = std::max<std::size_t>(count, 1);
      for (const Stored& one : rest.first(count)) {
        if (!is_value(one)) continue;
        const std::lock_guard lock(mutex_);
        Value& value = values_[one.item - metadata_.items.data()];
        value = formats::torch::read_dcp_value(files_[file], *one.item, left_);
        counted_.add_tree(value);
      }
      rest = rest.subspan(count);
    }
  }

  void add_tensor(const DcpItem& item, std::vector<Piece>& pieces) const {
    const Shape whole = in_our_elements(*item.type, item.shape);
    if (item.pieces.empty())
      return pieces.push_back({item.path, formats::torch::empty_dcp_tensor(reader_, item)});
    for (const DcpPiece& stored : item.pieces) {
      Piece piece{item.path, lazy_dcp_piece(files_[stored.file], item, stored, options_.limits), whole,
                  in_our_elements(*item.type, stored.offset, true)};
      std::string fault = fault_of(piece);
      if (whole.empty() && !stored.shape.empty()) fault = "it is a scalar, and its piece is not";
      if (!fault.empty()) reader_->fail(Code::kCorrupt, "{}: {}", quote(item.name), fault);
      pieces.push_back(std::move(piece));
    }
  }

  io::ReaderPtr reader_;
  const ReadOptions& options_;
  formats::torch::DcpMetadata metadata_;
  std::vector<std::vector<Stored>> contents_;  // of each file
  std::vector<io::ReaderPtr> files_;
  std::vector<Value> values_;  // of each item that is no dense tensor
  std::mutex mutex_;           // guards the next two
  Limits left_;
  TreeLimits counted_;
};

}  // namespace

bool is_torch_metadata(const io::Reader& file) {
  return formats::torch::is_dcp_metadata(formats::Head(file).text());
}

formats::Opened open_dcp(const File& metadata, const ReadOptions& options) {
  if (!metadata.location) {
    metadata.reader->fail(
        Code::kUnsupported,
        "it is the metadata of a torch.distributed checkpoint: open its folder by its path");
  }
  if (!options.format.empty() && &formats::named(options.format) != &formats::torch::kTorch)
    metadata.reader->fail(Code::kUnknownFormat, "it is in the torch format, not {}", options.format);
  return with_shards(metadata, [&] { return DcpFolder(metadata, options).finish(); });
}

}  // namespace keg::sets
