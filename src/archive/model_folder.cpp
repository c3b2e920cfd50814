#include "archive/model_folder.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <set>

#include "archive/companions.hpp"
#include "archive/endpoints.hpp"
#include "archive/save.hpp"
#include "archive/shard_plan.hpp"
#include "core/cancel.hpp"
#include "engine/derived.hpp"
#include "sets/catalog.hpp"
#include "sets/folder_names.hpp"
#include "sets/index.hpp"

namespace keg::archive {
namespace {

constexpr std::uint64_t kUsualShardBytes = 5'000'000'000;
constexpr std::string_view kIndexEnd = ".index.json";
constexpr std::string_view kShardFormats[] = {"safetensors", "keg"};

std::string last_part(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

// The index to write: "STEM.FORMAT.index.json".
struct ModelPlace {
  Location folder;
  std::string stem;
  std::string format;

  [[nodiscard]] std::string index() const { return fmt::format("{}.{}{}", stem, format, kIndexEnd); }
};

ModelPlace place_for(const Location& output, const WriteOptions& options) {
  ModelPlace place{output, "model", options.format};
  if (const std::string name = last_part(output.name()); sets::is_index_name(name)) {
    place.folder = output.sibling(output.is_local() && name == output.key() ? "." : "");
    const auto* format = std::ranges::find_if(
        kShardFormats, [&](auto word) { return name.ends_with(fmt::format(".{}{}", word, kIndexEnd)); });
    if (format == std::end(kShardFormats) || (!place.format.empty() && place.format != *format)) {
      fail(Code::kUnsupported,
           "the name of an index ends with .safetensors{0} or .keg{0}, as its shards' format is", kIndexEnd);
    }
    place.format = *format;
    place.stem = name.substr(0, name.size() - kIndexEnd.size() - format->size() - 1);
  } else if (formats::by_extension(name) != nullptr) {
    fail(Code::kInvalidArgument, "with `max_shard_size`, name a folder or an index, and not one file");
  }
  if (!place.format.empty() && std::ranges::count(kShardFormats, place.format) == 0)
    fail(Code::kUnsupported, "shards are safetensors or keg files, not {}",
         formats::named(place.format).name);
  if (!options.base.is_null()) fail(Code::kUnsupported, "shards cannot be deltas. Save as one .keg");
  return place;
}

// As for one file, the format that is there is kept.
std::string format_in(const ModelPlace& place) {
  const ModelPlace stock{place.folder, place.stem, "safetensors"};
  return store::exists(place.folder.child(stock.index())) ? stock.format : "keg";
}

// Readers would take such a file in the place of the new model, or could not tell which is meant.
void refuse_rivals(const ModelPlace& place, const std::vector<Store::Entry>& entries) {
  std::vector<std::string> rivals;
  for (const std::string_view format : kShardFormats) {
    rivals.push_back(fmt::format("{}.{}", place.stem, format));
    if (format != place.format) rivals.push_back(rivals.back() + std::string(kIndexEnd));
  }
  if (place.stem == "model") {
    rivals.insert(rivals.end(), {std::string(sets::kManifestName), std::string(sets::kTorchMetadataName),
                                 std::string(sets::kCommitsFolder)});
    if (place.format == "keg")
      rivals.insert(rivals.end(), std::begin(sets::kOlderNames), std::end(sets::kOlderNames));
  }
  for (const Store::Entry& entry : entries) {
    if (std::ranges::count(rivals, entry.name) == 0) continue;
    fail(Code::kInvalidArgument,
         "{}: the folder holds {}, which readers would take in the place of the new shards. Remove it, or "
         "save "
         "into another folder",
         printable(place.folder.name()), quote(entry.name));
  }
}

// A damaged index lists none, and a sound one only shards that lie beside it.
std::vector<std::string> listed_shards(const Location& index, const Limits& limits) {
  const io::ReaderPtr reader = store::try_open(index);
  std::vector<std::string> names;
  try {
    if (reader) names = sets::shards_in_index(*reader, limits);
  } catch (const Error& error) {
    if (error.code() == Code::kIo || error.code() == Code::kCancelled) throw;
  }
  std::erase_if(names, [](const std::string& name) {
    return name.find_first_of(std::string_view("/\0", 2)) != std::string::npos ||
           !formats::by_extension(name);
  });
  return names;
}

// The files that are being read, by whatever name.
class Inputs {
 public:
  void add(const io::Reader& reader) {
    if (const std::optional<io::FileId> id = reader.file_id()) ids_.insert(*id);
    if (reader.stamp() != 0) stamps_.insert(reader.stamp());
    names_.insert(reader.name());
  }
  [[nodiscard]] bool has(const io::Reader& file) const {
    const std::optional<io::FileId> id = file.file_id();
    return id ? ids_.contains(*id) : stamps_.contains(file.stamp()) || names_.contains(file.name());
  }

 private:
  std::set<io::FileId> ids_;
  std::set<std::uint64_t> stamps_;
  std::set<std::string> names_;
};

class ModelWriter {
 public:
  ModelWriter(ModelPlace place, const ShardPlan& plan, WriteOptions options)
      : place_(std::move(place)),
        index_(place_.folder.child(place_.index())),
        plan_(plan),
        options_(std::move(options)) {}

  void write(const Value& stored, const sets::File* input, const std::vector<Companion>& companions) {
    const Location& folder = place_.folder;
    if (!folder.is_local() && store::look(folder).file)
      fail(Code::kInvalidArgument, "{}: it is a file, not a folder", printable(folder.name()));
    const std::vector<Store::Entry> entries = store::list(folder);
    refuse_rivals(place_, entries);
    refuse_leftovers(entries, companions);
    note_origins(stored, input);
    const bool is_new = folder.is_local() && !store::is_folder(folder);
    folder.store()->make_folder(folder.key(), options_.durable);

    std::vector<std::string> before;
    try {
      choose_names(entries);
      write_shards();
      before = listed_shards(index_, options_.limits);
      for (const Companion& companion : companions) {
        put(folder.child(companion.name), companion.text,
            companion.audience ? std::vector{*companion.audience} : std::vector<io::Audience>());
      }
      check_cancelled();
    } catch (...) {
      abandon();
      if (is_new) ::rmdir(folder.key().c_str());
      throw;
    }
    // A failure here may come after the index was replaced, so the shards stay.
    put(index_, plan_.index(names_), origins_);
    retire(before);
    // With an index there, no later save asks for stock names.
    for (const std::string& mark : marks_) store::try_remove(index_.sibling(mark));
  }

 private:
  void refuse_leftovers(const std::vector<Store::Entry>& entries,
                        const std::vector<Companion>& companions) const {
    for (const Store::Entry& entry : entries) {
      const bool is_written =
          entry.name == place_.index() || std::ranges::count(companions, entry.name, &Companion::name) != 0;
      const Location file = index_.sibling(entry.name);
      std::error_code ignored;
      if (is_written && file.is_local() && std::filesystem::is_symlink(file.key(), ignored)) {
        fail(Code::kInvalidArgument,
             "{}: it is a link, and replacing what it leads to would damage another model. Save into another "
             "folder",
             printable(file.name()));
      }
      if (!is_written && !companions.empty() && is_companion_name(entry.name)) {
        fail(Code::kInvalidArgument,
             "{}: the model that is converted has no such file, and would be loaded with this one. Remove "
             "it, or "
             "save into another folder",
             printable(file.name()));
      }
    }
  }

  [[nodiscard]] bool is_mark(const std::string& name) const {
    return name.starts_with("." + place_.index() + ".saving-");
  }

  // Stock names, unless a reader or another writer may be using them. A writer that wants them leaves a mark
  // and then looks again, so of two that start together at least one sees the other.
  void choose_names(std::vector<Store::Entry> entries) {
    const std::string random = fmt::format("{:08x}", std::random_device()());
    const std::string mark = fmt::format(".{}.saving-{}", place_.index(), random);
    const auto is_in_the_way = [&](const Store::Entry& entry) {
      return entry.name == place_.index() || (is_mark(entry.name) && entry.name != mark) ||
             (entry.name.starts_with(place_.stem + "-") && sets::is_numbered(entry.name) &&
              entry.name.ends_with("." + place_.format));
    };
    if (std::ranges::none_of(entries, is_in_the_way)) {
      own_mark_ = mark;
      put(index_.sibling(mark), "\n", {}, false);
      entries = store::list(place_.folder);
    }
    for (const Store::Entry& entry : entries) {
      if (is_mark(entry.name)) marks_.push_back(entry.name);
    }
    const std::string tag = std::ranges::any_of(entries, is_in_the_way) ? "." + random : "";
    const std::size_t count = plan_.shards().size();
    for (std::size_t i = 1; i <= count; ++i)
      names_.push_back(fmt::format("{}-{:05}-of-{:05}{}.{}", place_.stem, i, count, tag, place_.format));
  }

  // The new files are no wider open than the inputs, or than the model that they replace.
  void note_origins(const Value& stored, const sets::File* input) {
    const auto restrict_to = [&](const io::ReaderPtr& file) {
      if (auto audience = file ? file->audience() : std::nullopt) origins_.push_back(std::move(*audience));
    };
    for_each_tensor(stored, [&](const Tensor& tensor) {
      engine::for_each_origin(tensor, [&](const io::Reader& origin) { inputs_.add(origin); });
    });
    if (input != nullptr) inputs_.add(*input->reader);
    if (!index_.is_local()) return;
    add_audiences(stored, origins_);
    if (input != nullptr) restrict_to(input->reader);
    restrict_to(store::try_open(index_));
    if (const std::vector<std::string> old = listed_shards(index_, options_.limits); !old.empty())
      restrict_to(store::try_open(index_.sibling(old[0])));
  }

  void write_shards() {
    const std::uint64_t total = plan_.bytes();
    std::uint64_t written = 0;
    for (const ShardPlan::Shard& shard : plan_.shards()) {
      const Location file = index_.sibling(names_[started_++]);
      WriteOptions options = options_;
      options.metadata = shard.metadata;
      if (options_.progress) {
        // A shard may take two passes, and the total stays the same.
        options.progress = [&, shown = written](std::uint64_t done, std::uint64_t all) mutable {
          shown = std::max(shown, written + static_cast<std::uint64_t>(__uint128_t{shard.bytes} * done /
                                                                       std::max<std::uint64_t>(all, 1)));
          options_.progress(shown, total);
        };
      }
      save_within(file, shard.tensors, options, origins_);
      written += shard.bytes;
    }
  }

  void put(const Location& file, std::string_view text, std::vector<io::Audience> origins,
           bool durable = true) const {
    const std::unique_ptr<io::Target> target = store::create(
        file,
        {.expected_size = text.size(), .atomic = options_.atomic, .durable = durable && options_.durable},
        std::move(origins));
    if (!text.empty()) target->write(0, as_bytes(text));
    target->commit();
  }

  // The failure that led here is the one to report.
  void abandon() const noexcept {
    const CancelCallback never;
    const CancelScope scope(never);
    try {
      for (std::size_t i = 0; i < started_; ++i) store::try_remove(index_.sibling(names_[i]));
      if (!own_mark_.empty()) store::try_remove(index_.sibling(own_mark_));
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }

  // The save has succeeded, so a shard that cannot be looked at just stays.
  void retire(const std::vector<std::string>& old) const {
    sets::for_each_shard(index_, old.size(), options_.threads, [&](std::size_t i) {
      if (std::ranges::count(names_, old[i]) != 0) return;
      try {
        const io::ReaderPtr file = store::try_open(index_.sibling(old[i]));
        if (file && !inputs_.has(*file)) store::remove(index_.sibling(old[i]));
      } catch (const Error& error) {
        if (error.code() == Code::kCancelled) throw;
      }
    });
  }

  ModelPlace place_;
  Location index_;
  const ShardPlan& plan_;
  WriteOptions options_;
  std::vector<std::string> names_;
  std::size_t started_ = 0;
  std::string own_mark_;
  std::vector<std::string> marks_;
  std::vector<io::Audience> origins_;
  Inputs inputs_;
};

}  // namespace

bool names_an_index(std::string_view path) { return sets::is_index_name(last_part(path)); }

bool is_folder_of_shards(const Output& output, const WriteOptions& options) {
  const Location* location = Output::Impl::location(output);
  return location != nullptr && (options.max_shard_size != 0 || names_an_index(location->name()));
}

void save_shards(const Output& output, const Value& tree, const WriteOptions& given,
                 const Provenance& source) {
  const Location& location = *Output::Impl::location(output);
  const CancelScope scope(given.cancelled);
  refuse_module(tree, given);
  WriteOptions options = given;
  const std::uint64_t most = given.max_shard_size != 0 ? given.max_shard_size : kUsualShardBytes;
  options.max_shard_size = 0;
  const auto naming_output = [&](const auto& step) {
    try {
      return step();
    } catch (const Error& error) {
      rethrow_for(location.name(), error);
    }
  };
  ModelPlace place = naming_output([&] { return place_for(location, options); });
  if (place.format.empty()) place.format = format_in(place);
  options.format = place.format;
  const ShardPlan plan = naming_output([&] {
    TreeLimits counted(options.limits, "");
    const formats::Format& format = check_options({}, options, counted);
    counted.add_tree(tree);
    return ShardPlan(tree, format, options, most);
  });
  const std::vector<Companion> companions =
      source.file != nullptr ? companions_of(*source.file, source.dtype, place.index(), options.limits)
                             : std::vector<Companion>();
  ModelWriter(std::move(place), plan, std::move(options))
      .write(source.tree != nullptr ? *source.tree : tree, source.file, companions);
}

}  // namespace keg::archive
