#include "sets/folder.hpp"

#include <algorithm>
#include <filesystem>

#include "io/json.hpp"
#include "sets/catalog.hpp"
#include "sets/dcp.hpp"
#include "sets/folder_names.hpp"

namespace keg::sets {
namespace {

// DeepSpeed and PEFT keep files one level down, and a run's folder adds another.
constexpr int kDeepestFolder = 2;

Error shard_alone(const Location& folder, const std::string& name, std::string_view missing) {
  return {Code::kTruncated,
          fmt::format("{}: the folder holds the shard {} but no {}, so its save did not finish",
                      printable(folder.name()), quote(name), missing)};
}

bool is_whole_json(const Location& location) {
  const io::ReaderPtr file = store::try_open(location);
  if (!file) return false;
  // Python writes a loss that has diverged as NaN or Infinity, which JSON lacks.
  std::string text(as_text(file->read(0, file->size())));
  for (const std::string_view word : {"NaN", "Infinity"}) {
    for (std::size_t at = 0; (at = text.find(word, at)) != std::string::npos;)
      text.replace(at, word.size(), word.size(), '1');
  }
  try {
    io::parse_json(text, *file, {}, 128, [](const io::JsonEvent&) {});
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Of a Trainer's folder whose save has finished. DeepSpeed and FSDP keep theirs in folders.
std::string_view lost_part(const std::vector<Store::Entry>& entries) {
  const auto has = [&](std::string_view word) {
    return std::ranges::any_of(entries, [&](const Store::Entry& entry) {
      return entry.is_folder || entry.name.find(word) != std::string::npos;
    });
  };
  if (!has("model.") && !has("model-") && !has("model_")) return "weights";
  return has("scheduler") && !has("optimizer") ? "optimizer" : "";
}

bool is_to_be_checked(const Location& folder, const std::string& name,
                      const std::vector<std::string>& names) {
  if (name == kTorchMetadataName) {
    const io::ReaderPtr file = store::try_open(folder.child(name));
    return std::ranges::any_of(names, is_distcp_name) || (file && is_torch_metadata(*file));
  }
  if (is_shard_name(name)) return false;
  return is_index_name(name) || is_named_as_tensors(name) ||
         (name.ends_with(".bin") && holds_tensors(folder.child(name)));
}

// `names` is sorted.
void add_files(const Location& folder, const std::vector<std::string>& names, Contents& contents) {
  std::vector<std::string> indexes;
  std::ranges::copy_if(names, std::back_inserter(indexes), is_index_name);
  for (const std::string& name : names) {
    if (!is_to_be_checked(folder, name, names)) continue;
    if (const std::string first = first_part_of(name); first != name) {
      if (std::ranges::binary_search(names, first)) continue;
      contents.damage = missing_shard(folder, first);
      contents.files.push_back(folder.child(name));
    } else if (is_numbered(name) && !is_index_name(name) && !name.ends_with(".gguf")) {
      const std::string start = name.substr(0, name.find_first_of("-."));
      if (std::ranges::none_of(indexes, [&](const std::string& index) { return index.starts_with(start); }))
        contents.unfinished = shard_alone(folder, name, "index");
    } else {
      contents.files.push_back(folder.child(name));
    }
  }
}

void add_contents(const Location& folder, int depth, Contents& contents) {
  std::vector<Store::Entry> entries = store::list(folder);
  std::erase_if(entries, [](const Store::Entry& entry) {
    return entry.name.starts_with('.') && (entry.is_folder || entry.name != kTorchMetadataName);
  });
  if (is_series(folder, entries)) {
    for (const Commit& commit : list_steps(folder).steps)
      contents.files.push_back(folder.child(commit.file()));
    std::erase_if(entries, [](const Store::Entry& entry) {
      return entry.name == kCommitsFolder || save_of_file(entry.name);
    });
  }
  const auto any = [&](const auto& holds) {
    return std::ranges::any_of(entries, holds, &Store::Entry::name);
  };
  const auto has = [&](std::string_view wanted) {
    return any([&](const std::string& name) { return name == wanted; });
  };
  const std::filesystem::path path = folder.child("").name();
  if (has(kTrainerState) ? !is_whole_json(folder.child(kTrainerState))
                         : has("training_args.bin") && path.parent_path().filename().string().find(
                                                           "checkpoint-") != std::string::npos) {
    contents.unfinished = trainer_unfinished(folder);
    contents.is_cut = has(kTrainerState);
  } else if (const std::string_view lost =
                 has(kTrainerState) && has("training_args.bin") ? lost_part(entries) : "";
             !lost.empty() && path.parent_path().filename().string().starts_with("checkpoint-")) {
    contents.damage.emplace(Code::kCorrupt, fmt::format("{}: the Trainer's folder has lost its {}",
                                                        printable(folder.name()), lost));
  }

  std::vector<std::string> names;
  for (const auto& [name, is_folder] : entries) {
    if (!is_folder) names.push_back(name);
    if (is_folder && depth < kDeepestFolder) add_contents(folder.child(name), depth + 1, contents);
  }
  if (std::optional<Error> fault = fault_of_ranks(folder, names)) {
    if (fault->code() == Code::kTruncated) contents.unfinished = fault;
    if (fault->code() != Code::kTruncated && depth == 0) throw Error(*fault);
  }
  add_files(folder, names, contents);
}

}  // namespace

Contents contents_of(const Location& folder) {
  Contents contents;
  add_contents(folder, 0, contents);
  return contents;
}

std::optional<Error> fault_of_ranks(const Location& folder, const std::vector<std::string>& names) {
  const auto has = [&](std::string_view name) { return std::ranges::count(names, name) != 0; };
  if (has(kManifestName) || has(kTorchMetadataName)) return {};
  if (const auto shard = std::ranges::find_if(names, is_shard_name); shard != names.end())
    return shard_alone(folder, *shard, kManifestName);
  if (const auto own = std::ranges::find_if(names, is_rank_metadata_name); own != names.end()) {
    return Error(
        Code::kUnsupported,
        fmt::format("{}: each rank saved by itself (use_collectives=False), so nothing says whose values "
                    "count or that all are there. Name one rank's file, such as {}",
                    printable(folder.name()), quote(*own)));
  }
  const auto part = std::ranges::find_if(names, is_distcp_name);
  return part != names.end() ? std::optional(shard_alone(folder, *part, kTorchMetadataName)) : std::nullopt;
}

bool holds_tensors(const Location& file) {
  // Opening a named pipe would disturb whoever is at its other end.
  const std::optional<store::Occupant> found = store::occupant_of(file);
  return found && formats::format_of(*found->open()) != nullptr;
}

Error trainer_unfinished(const Location& folder) {
  return {Code::kTruncated,
          fmt::format("{}: the Trainer's folder has no whole {}, so its save did not finish",
                      printable(folder.name()), kTrainerState)};
}

}  // namespace keg::sets
