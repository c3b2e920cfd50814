#include "sets/folder.hpp"

#include <algorithm>
#include <filesystem>

#include "io/json.hpp"
#include "sets/catalog.hpp"
#include "sets/manifest.hpp"
#include "sets/open.hpp"

namespace keg::sets {
namespace {

// DeepSpeed and PEFT keep files one level down, and a run's folder adds another.
constexpr int kDeepestFolder = 2;

// Programs also keep text and other data in .bin files.
bool is_file_of_tensors(std::string_view name) {
  constexpr std::string_view kStarts[] = {"pytorch_model", "adapter_model", "diffusion_pytorch_model",
                                          "optimizer",     "scheduler",     "training_args"};
  return formats::by_extension(name) != nullptr ||
         (name.ends_with(".bin") &&
          std::ranges::any_of(kStarts, [&](auto start) { return name.starts_with(start); }));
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

void add_contents(const Location& folder, int depth, Contents& contents) {
  std::vector<Store::Entry> entries = store::list(folder);
  std::erase_if(entries, [](const Store::Entry& entry) { return entry.name.starts_with('.'); });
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
  const auto note_unfinished = [&](const std::string& name, std::string_view missing) {
    contents.unfinished.emplace(
        Code::kTruncated,
        fmt::format("{}: the folder holds the shard {} but no {}, so its save did not finish",
                    printable(folder.name()), quote(name), missing));
  };
  // It throws if torch's own writer has saved here.
  if (depth == 0 && any([](const std::string& name) { return name.ends_with(".distcp"); })) main_file(folder);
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

  for (const auto& [name, is_folder] : entries) {
    if (is_folder) {
      if (depth < kDeepestFolder) add_contents(folder.child(name), depth + 1, contents);
    } else if (is_shard_name(name)) {
      if (!has(kManifestName)) note_unfinished(name, kManifestName);
    } else if (name.find("-of-0") != std::string::npos && is_file_of_tensors(name) &&
               !name.ends_with(".gguf")) {
      const std::string start = name.substr(0, name.find_first_of("-."));
      if (!any([&](const std::string& other) {
            return other.starts_with(start) && other.find(".index.") != std::string::npos;
          }))
        note_unfinished(name, "index");
    } else if (is_file_of_tensors(name) ||
               (name.find(".index.") != std::string::npos && name.ends_with(".json"))) {
      contents.files.push_back(folder.child(name));
    }
  }
}

}  // namespace

Contents contents_of(const Location& folder) {
  Contents contents;
  add_contents(folder, 0, contents);
  return contents;
}

Error trainer_unfinished(const Location& folder) {
  return {Code::kTruncated,
          fmt::format("{}: the Trainer's folder has no whole {}, so its save did not finish",
                      printable(folder.name()), kTrainerState)};
}

}  // namespace keg::sets
