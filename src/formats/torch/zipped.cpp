#include "formats/torch/zipped.hpp"

#include <algorithm>

#include "formats/torch/decoder.hpp"
#include "formats/zip/contents.hpp"

namespace keg::formats::torch {
namespace {

constexpr std::string_view kPickle = "data.pkl";
constexpr std::string_view kConstants = "constants.pkl";

// torch always writes one folder. Someone who zips its contents again may leave it out, or add another.
std::optional<std::string_view> folder_of(std::string_view name, std::string_view file) {
  if (!name.ends_with(file)) return {};
  name.remove_suffix(file.size());
  return name.empty() || name.ends_with('/') ? std::optional(name) : std::nullopt;
}

/// Hands out the entries of the folder, and knows which were never asked for.
class Folder {
 public:
  Folder(const io::ReaderPtr& reader, const Limits& limits)
      : reader_(reader), limits_(limits), directory_(*reader, limits), used_(directory_.entries().size()) {
    const zip::Entry* pickle = nullptr;
    for (const zip::Entry& entry : directory_.entries()) {
      if (folder_of(entry.name, kPickle) && (pickle == nullptr || entry.name.size() < pickle->name.size())) {
        pickle = &entry;
      }
    }
    if (pickle == nullptr) reader->fail(Code::kCorrupt, "the zip has no {}", kPickle);
    name_ = *folder_of(pickle->name, kPickle);
    // After torch.serialization.set_crc32_options(False), every CRC is 0.
    checked_ =
        std::ranges::any_of(directory_.entries(), [](const zip::Entry& entry) { return entry.crc != 0; });
    if (!checked_) directory_.forget_checksums();

    const std::vector<std::byte> order = read("byteorder").value_or(Bytes());
    big_endian_ = as_text(order) == "big";
    if (!big_endian_ && !order.empty() && as_text(order) != "little") {
      reader->fail(Code::kCorrupt, "the byte order is {}, neither little nor big", quote(as_text(order)));
    }
  }

  /// The tree in NAME.pkl, whose storages are in NAME/. Empty if there is no such pickle.
  std::optional<Value> decode(std::string_view file) {
    std::optional<Bytes> bytes = read(file);
    if (!bytes) return {};
    const pickle::Graph graph = pickle::Graph::of_bytes(reader_->name(), *bytes, limits_);
    bytes.reset();
    const std::string storages = std::string(file.substr(0, file.rfind('.'))) + "/";
    const auto open = [&](std::string_view key, const std::string& tensor) {
      const zip::Entry* entry = use(storages + std::string(key));
      return entry != nullptr ? zip::make_blob(reader_, *entry, tensor) : nullptr;
    };
    return Decoder(*reader_, limits_, {open, big_endian_, checked_}).decode(graph);
  }

  [[nodiscard]] std::vector<zip::Entry> unused() const {
    std::vector<zip::Entry> entries;
    for (std::size_t i = 0; i < used_.size(); ++i) {
      if (!used_[i]) entries.push_back(directory_.entries()[i]);
    }
    return entries;
  }

  [[nodiscard]] bool is_checked() const { return checked_; }

  /// What only a TorchScript module has. A keyed archive's source declares its keys, and has no methods.
  [[nodiscard]] std::string unread() const {
    bool has_code = false;
    bool has_files = false;
    for (const zip::Entry& entry : directory_.entries()) {
      has_files = has_files || (entry.name.starts_with(name_ + "extra/") && entry.size != 0);
      has_code = has_code || (entry.name.starts_with(name_ + "code/") && entry.name.ends_with(".py") &&
                              has_methods(entry));
    }
    if (has_code) return has_files ? "its TorchScript code and extra files" : "its TorchScript code";
    return has_files ? "its extra files" : "";
  }

 private:
  [[nodiscard]] bool has_methods(const zip::Entry& source) const {
    try {
      return as_text(zip::read_entry(*reader_, source, limits_)).find("\n  def ") != std::string_view::npos;
    } catch (const Error& error) {
      // The weights can still be read.
      if (error.code() != Code::kCorrupt && error.code() != Code::kLimit) throw;
      return true;
    }
  }

  const zip::Entry* use(std::string_view file) {
    const zip::Entry* entry = directory_.find(name_ + std::string(file));
    if (entry != nullptr) used_[entry - directory_.entries().data()] = true;
    return entry;
  }

  std::optional<Bytes> read(std::string_view file) {
    const zip::Entry* entry = use(file);
    return entry != nullptr ? std::optional(zip::read_entry(*reader_, *entry, limits_)) : std::nullopt;
  }

  const io::ReaderPtr& reader_;
  const Limits& limits_;
  zip::Directory directory_;
  std::vector<bool> used_;
  std::string name_;
  bool checked_ = true;
  bool big_endian_ = false;
};

class ZipIndex final : public Index {
 public:
  ZipIndex(Value tree, Value metadata, io::ReaderPtr reader, std::vector<zip::Entry> unused)
      : Index(std::move(tree), std::move(metadata)), reader_(std::move(reader)), unused_(std::move(unused)) {}

  void verify_framing() const override {
    for (const zip::Entry& entry : unused_) {
      io::Cursor cursor(*reader_);
      zip::EntryStream(*reader_, cursor, entry).finish();
    }
  }

 private:
  io::ReaderPtr reader_;
  std::vector<zip::Entry> unused_;
};

Value read_metadata(Folder& folder, const io::Reader& reader, const Limits& limits) {
  std::optional<Value> metadata = folder.decode(kMetadataEntry);
  if (!metadata) return {};
  if (metadata->kind() != Value::Kind::kMap ||
      std::ranges::any_of(metadata->as_map(), [](const Entry& entry) { return entry.key.is_int(); })) {
    reader.fail(Code::kCorrupt, "{} is not a dict with string keys", kMetadataEntry);
  }
  TreeLimits(limits, reader.name()).add_tree(*metadata, 0, true);
  return std::move(*metadata);
}

// A traced or frozen TorchScript module keeps weights among its code's constants.
void add_constants(Folder& folder, const io::Reader& reader, Value& tree) {
  std::optional<Value> constants = folder.decode(kConstants);
  if (!constants || *constants == Value::tuple({})) return;
  Value& attributes = tree.kind() == Value::Kind::kRecord ? tree.as_record().value : tree;
  if (attributes.kind() != Value::Kind::kMap ||
      !attributes.as_map().insert("CONSTANTS", std::move(*constants))) {
    reader.fail(Code::kUnsupported, "the module has constants, and no place for them among its attributes");
  }
}

}  // namespace

ZipKind zip_kind(const io::Reader& reader, std::string_view head) {
  const auto first = zip::beginning(head);
  if (!first || first->name.ends_with(".npy")) return ZipKind::kOther;
  constexpr std::string_view kScriptPickle =
      "\x80\x02"
      "c__torch__";
  if (folder_of(first->name, kPickle) && first->data.size() >= kScriptPickle.size()) {
    return first->data.starts_with(kScriptPickle) ? ZipKind::kScript : ZipKind::kPython;
  }
  const std::vector<std::string> names = zip::names(reader);
  if (names.empty()) {
    // It is cut off or damaged, which opening it will say.
    if (folder_of(first->name, "data/0")) return ZipKind::kScript;
    return folder_of(first->name, kPickle) || folder_of(first->name, "version") ? ZipKind::kEither
                                                                                : ZipKind::kOther;
  }
  const auto has = [&](std::string_view file) {
    return std::ranges::any_of(names,
                               [&](const std::string& name) { return folder_of(name, file).has_value(); });
  };
  return !has(kPickle) ? ZipKind::kOther : has(kConstants) ? ZipKind::kScript : ZipKind::kPython;
}

std::unique_ptr<Index> open_zipped(const io::ReaderPtr& reader, const Limits& limits,
                                   void (*finish)(Value& tree)) {
  Folder folder(reader, limits);
  Value tree = std::move(*folder.decode(kPickle));
  add_constants(folder, *reader, tree);
  if (finish != nullptr) finish(tree);
  Value metadata = read_metadata(folder, *reader, limits);
  auto index = std::make_unique<ZipIndex>(std::move(tree), std::move(metadata), reader, folder.unused());
  index->has_checksum = folder.is_checked();
  if (finish != nullptr) index->unread = folder.unread();
  return index;
}

}  // namespace keg::formats::torch
