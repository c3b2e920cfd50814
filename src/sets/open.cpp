#include "sets/open.hpp"

#include <algorithm>
#include <filesystem>

#include "formats/keg/keg.hpp"
#include "sets/chain.hpp"
#include "sets/commit.hpp"
#include "sets/index.hpp"
#include "sets/manifest.hpp"
#include "store/access.hpp"

namespace keg::sets {
namespace {

constexpr std::string_view kUsualNames[] = {kManifestName, "model.safetensors",
                                            "model.safetensors.index.json", "pytorch_model.bin",
                                            "pytorch_model.bin.index.json"};

std::string main_name(const std::string& folder, const std::vector<std::string>& names) {
  const auto is_called = [](std::string_view wanted) {
    return [=](std::string_view name) { return name == wanted; };
  };
  const auto ends_with = [](std::string_view end) {
    return [=](std::string_view name) { return name.ends_with(end); };
  };
  if (std::ranges::count(names, kManifestName) == 0 && std::ranges::any_of(names, is_shard_name)) {
    fail(Code::kTruncated, "{}: the folder holds shards but no {}, so their save did not finish",
         printable(folder), kManifestName);
  }
  if (std::ranges::count(names, kManifestName) == 0 && std::ranges::any_of(names, ends_with(".distcp"))) {
    fail(Code::kUnsupported,
         "{}: torch's own FileSystemWriter saved this checkpoint. Load it with torch's FileSystemReader, and "
         "save it with tensorkeg.dcp.StorageWriter",
         printable(folder));
  }
  if (std::ranges::count(names, kManifestName) != 0 && std::ranges::count(names, kTorchMetadataName) != 0) {
    fail(Code::kUnsupported,
         "{}: the folder holds two checkpoints, one of tensorkeg's and one of torch's. Remove {} or {}, "
         "whichever is older",
         printable(folder), kManifestName, kTorchMetadataName);
  }
  // Ours, then the order in which transformers looks, and then whatever is alone of its kind.
  const std::function<bool(std::string_view)> rules[] = {
      is_called(kManifestName),
      is_called("model.safetensors"),
      is_called("model.safetensors.index.json"),
      ends_with(".safetensors.index.json"),
      is_called("pytorch_model.bin"),
      ends_with(".index.json"),
      [](std::string_view name) { return formats::by_extension(name) != nullptr; },
  };
  for (const auto& rule : rules) {
    std::vector<std::string> found;
    // Names with a dot in front include the "._" files that macOS leaves in copies.
    std::ranges::copy_if(names, std::back_inserter(found),
                         [&](const std::string& name) { return name[0] != '.' && rule(name); });
    if (found.size() > 1) {
      fail(Code::kInvalidArgument,
           "{}: the folder holds {}, {}{} and no index that joins them. Name one file", printable(folder),
           quote(found[0]), quote(found[1]), found.size() > 2 ? " and more," : "");
    }
    if (found.empty()) continue;
    if (found[0].find("-of-0") != std::string::npos) {
      fail(Code::kNotFound, "{}: the folder holds the shard {}, but not the index that lists the others",
           printable(folder), quote(found[0]));
    }
    return found[0];
  }
  fail(Code::kNotFound, "{}: it is a folder with no model.safetensors.index.json and no file of tensors",
       printable(folder));
}

// What a step needs lies beside its own file, and not beside a link to that such as "best.keg".
File past_link(const File& file) {
  if (!file.location || !file.location->is_local()) return file;
  std::error_code ignored;
  const std::filesystem::path real = std::filesystem::canonical(file.location->key(), ignored);
  const bool is_alias = real.filename() != std::filesystem::path(file.location->key()).filename();
  return is_alias && save_of_file(real.filename().string()) ? File{file.reader, real} : file;
}

}  // namespace

File main_file(const Location& folder) {
  if (store::is_on_site(folder)) {
    if (formats::by_extension(folder.key()) != nullptr) store::fail_missing(folder);
    for (const std::string_view name : kUsualNames) {
      if (io::ReaderPtr reader = store::try_open(folder.child(name)))
        return {std::move(reader), folder.child(name)};
    }
  }
  std::vector<Store::Entry> entries;
  try {
    entries = store::list(folder);
  } catch (const Error& error) {
    if (error.code() != Code::kUnsupported) throw;
  }
  // In most stores a folder is no more than the start of some keys.
  if (entries.empty() && !folder.is_local()) store::fail_missing(folder);
  const auto is_usual = [](const Store::Entry& entry) {
    return std::ranges::count(kUsualNames, entry.name) != 0;
  };
  if (std::ranges::none_of(entries, is_usual) && is_series(folder, entries)) return open_step(folder, {});
  std::vector<std::string> names;
  for (Store::Entry& entry : entries) {
    if (!entry.is_folder) names.push_back(std::move(entry.name));
  }
  const Location location = folder.child(main_name(folder.name(), names));
  io::ReaderPtr reader = store::try_open(location);
  if (!reader) store::fail_missing(location);
  return {std::move(reader), location};
}

formats::Opened open(const File& file, const ReadOptions& options) {
  const formats::Head head(*file.reader);
  if (is_shard_index(head.text())) return open_index(file, options);
  formats::Opened opened = formats::open_file(file.reader, head, options);
  if (is_manifest(opened)) return open_manifest(past_link(file), opened, options);
  Value parent = opened.format == &formats::native::kFormat ? take_parent(*opened.index) : Value();
  if (!parent.is_null() && file.location && options.base.is_null()) {
    opened.bytes += open_parents(*opened.index, file.reader->name(), std::move(parent),
                                 store::Siblings(past_link(file).location.value()), options);
  }
  return opened;
}

}  // namespace keg::sets
