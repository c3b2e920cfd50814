#include "sets/main_file.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "sets/catalog.hpp"
#include "sets/commit.hpp"
#include "sets/dcp.hpp"
#include "sets/folder.hpp"
#include "sets/folder_names.hpp"
#include "sets/index.hpp"

namespace keg::sets {
namespace {

using Names = std::vector<std::string>;

class Chooser {
 public:
  explicit Chooser(const Location& folder) : folder_(folder) {}

  // For a site, on which asking for a name is surer than listing.
  std::optional<File> by_asking() {
    for (const std::span<const std::string_view> wanted :
         {std::span<const std::string_view>(kUsualNames), {kOlderNames}}) {
      std::vector<io::ReaderPtr> found(wanted.size());
      for_each_shard(folder_, wanted.size(), 0,
                     [&](std::size_t i) { found[i] = store::try_open(folder_.child(wanted[i])); });
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        if (!found[i]) continue;
        names_.emplace(wanted[i]);
        opened_.emplace(wanted[i], std::move(found[i]));
      }
      if (std::optional<File> file = only_live(among(wanted))) return file;
    }
    return {};
  }

  File by_listing(std::vector<Store::Entry> entries) {
    is_listed_ = true;
    for (Store::Entry& entry : entries) {
      // Names with a dot in front include the "._" files that macOS leaves in copies.
      if (!entry.is_folder && (!entry.name.starts_with('.') || entry.name == kTorchMetadataName))
        names_.insert(std::move(entry.name));
    }
    if (const auto problem = fault_of_ranks(folder_, {names_.begin(), names_.end()})) throw Error(*problem);

    const auto has = [](std::string_view name, std::string_view part) {
      return name.find(part) != name.npos;
    };
    const auto is_plain = [](std::string_view name) { return name.ends_with(".index.json"); };
    const auto is_safe = [&](std::string_view name) {
      return has(name, ".safetensors.index.") || has(name, ".keg.index.");
    };
    // The order in which transformers looks, then any other index, and then whatever is alone.
    for (const Names& names :
         {among(kUsualNames), indexes([&](std::string_view name) { return is_plain(name) && is_safe(name); }),
          among(kOlderNames), indexes(is_plain), indexes(is_safe),
          indexes([](std::string_view) { return true; })}) {
      if (std::optional<File> file = only_live(names)) return std::move(*file);
    }
    return open(lone_file());
  }

 private:
  File open(const std::string& name) {
    const Location location = folder_.child(name);
    io::ReaderPtr& reader = opened_[name];
    if (!reader) reader = store::try_open(location);
    if (!reader) store::fail_missing(location);
    return {reader, location};
  }

  Names among(std::span<const std::string_view> wanted) {
    Names found;
    for (const std::string_view name : wanted) {
      if (names_.contains(name)) found.emplace_back(name);
    }
    // Other programs use that name too.
    if (names_.contains(kTorchMetadataName) && std::ranges::none_of(names_, is_distcp_name) &&
        !is_torch_metadata(*open(std::string(kTorchMetadataName)).reader)) {
      std::erase(found, kTorchMetadataName);
    }
    return found;
  }

  // With the single files that they stand in place of.
  template <class Rule>
  [[nodiscard]] Names indexes(const Rule& rule) const {
    std::set<std::string> found;
    for (const std::string& name : names_) {
      if (!is_index_name(name) || is_training_state(name) || !rule(name)) continue;
      found.insert(name);
      for (std::string& single : singles_of(name)) {
        if (names_.contains(single)) found.insert(std::move(single));
      }
    }
    return {found.begin(), found.end()};
  }

  [[nodiscard]] bool exists(const std::string& name) const {
    if (is_listed_ && name.find('/') == std::string::npos) return names_.contains(name);
    return stays_inside(name) && store::exists(folder_.child(name));
  }

  // Empty if the index cannot be understood. It then still counts as a model.
  Names listed_in(const std::string& index) {
    try {
      return shards_in_index(*open(index).reader, {.max_header_bytes = 64 << 20});
    } catch (const Error& error) {
      if (error.code() != Code::kCorrupt && error.code() != Code::kUnknownFormat &&
          error.code() != Code::kTruncated && error.code() != Code::kLimit) {
        throw;
      }
      return {};
    }
  }

  // An index takes in a file that it lists. One whose shards are all gone is what save_pretrained leaves when
  // it saves a single file over them.
  std::optional<File> only_live(const Names& names) {
    if (names.empty()) return {};
    std::set<std::string> live(names.begin(), names.end());
    for (const std::string& name : names) {
      if (live.size() == 1 || !is_index_name(name)) continue;
      const Names shards = listed_in(name);
      if (shards.empty()) continue;
      for (const std::string& shard : shards) {
        if (!is_index_name(shard)) live.erase(shard);
      }
      const bool has_single =
          std::ranges::any_of(singles_of(name), [&](auto& one) { return live.contains(one); });
      if (has_single && std::ranges::none_of(shards, [&](const std::string& shard) { return exists(shard); }))
        live.erase(name);
    }
    if (live.size() == 1) return open(*live.begin());
    if (live.contains(std::string(kManifestName)) && live.contains(std::string(kTorchMetadataName))) {
      fail(Code::kUnsupported,
           "{}: the folder holds two checkpoints, one of tensorkeg's and one of torch's. Remove {} or {}, "
           "whichever is older",
           printable(folder_.name()), kManifestName, kTorchMetadataName);
    }
    fail(
        Code::kInvalidArgument,
        "{}: the folder holds two models, {} and {}, of which one may be stale. Name that which you want, or "
        "remove the other",
        printable(folder_.name()), quote(*live.begin()), quote(*std::next(live.begin())));
  }

  // Those that hold tensors, going by their contents where their names do not say.
  Names files_of_tensors() {
    const auto holds = [&](const std::string& name) { return holds_tensors(folder_.child(name)); };
    const auto has_safe_twin = [&](const std::string& name) {
      const std::string stem = name.substr(0, name.rfind('.'));
      return name.ends_with(".bin") &&
             (names_.contains(stem + ".safetensors") || names_.contains(stem + ".keg"));
    };
    std::set<std::string> found;
    Names unknown;
    for (const std::string& name : names_) {
      if (is_training_state(name) || has_safe_twin(name) || name == kTorchMetadataName) continue;
      if (is_named_as_tensors(name) || (name.ends_with(".bin") && holds(name))) {
        found.insert(first_part_of(name));
      } else if (!name.ends_with(".bin") && !name.ends_with(".json")) {
        unknown.push_back(name);
      }
    }
    // A folder with more is not one model's, and each look may be a request.
    constexpr std::size_t kMostLookedInto = 64;
    if (found.empty() && unknown.size() <= kMostLookedInto)
      std::ranges::copy_if(unknown, std::inserter(found, found.end()), holds);
    return {found.begin(), found.end()};
  }

  std::string lone_file() {
    const Names found = files_of_tensors();
    const std::string folder = printable(folder_.name());
    if (found.size() > 1) {
      fail(Code::kInvalidArgument,
           "{}: the folder holds {}, {}{} and no index that joins them. Name one file", folder,
           quote(found[0]), quote(found[1]), found.size() > 2 ? " and more," : "");
    }
    if (found.empty()) {
      const auto state = std::ranges::find_if(names_, [](const std::string& name) {
        return is_training_state(name) && is_named_as_tensors(name);
      });
      if (state != names_.end()) {
        fail(Code::kInvalidArgument, "{}: the folder holds {} and no weights. To read that file, name it",
             folder, quote(*state));
      }
      fail(Code::kNotFound, "{}: it is a folder with no model.safetensors.index.json and no file of tensors",
           folder);
    }
    std::string name = found[0];
    if (!names_.contains(name)) throw missing_shard(folder_, name);
    if (is_numbered(name) && !is_gguf_part(name)) {
      fail(Code::kNotFound, "{}: the folder holds the shard {}, but not the index that lists the others",
           folder, quote(name));
    }
    return name;
  }

  const Location& folder_;
  std::set<std::string, std::less<>> names_;
  bool is_listed_ = false;
  std::map<std::string, io::ReaderPtr> opened_;
};

}  // namespace

File main_file(const Location& folder) {
  if (store::is_on_site(folder)) {
    if (formats::by_extension(folder.key()) != nullptr) store::fail_missing(folder);
    if (std::optional<File> file = Chooser(folder).by_asking()) return std::move(*file);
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
    return !entry.is_folder &&
           std::ranges::count(kUsualNames, entry.name) + std::ranges::count(kOlderNames, entry.name) != 0;
  };
  if (std::ranges::none_of(entries, is_usual) && is_series(folder, entries)) return open_step(folder, {});
  return Chooser(folder).by_listing(std::move(entries));
}

Location manifest_in(const Location& folder) {
  const bool has_one = store::is_folder(folder) && store::exists(folder.child(kManifestName)) &&
                       !store::exists(folder.child(kTorchMetadataName));
  return has_one ? folder.child(kManifestName) : folder;
}

}  // namespace keg::sets
