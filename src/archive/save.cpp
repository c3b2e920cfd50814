#include "archive/save.hpp"

#include <algorithm>
#include <utility>

#include "archive/endpoints.hpp"
#include "archive/kept_format.hpp"
#include "archive/model_folder.hpp"
#include "archive/own_base.hpp"
#include "core/cancel.hpp"
#include "core/tensor.hpp"
#include "engine/blob.hpp"
#include "engine/control.hpp"
#include "engine/layout.hpp"
#include "sets/catalog.hpp"
#include "sets/chain.hpp"
#include "sets/manifest.hpp"
#include "tensorkeg/archive.hpp"

namespace keg {
namespace archive {
namespace {

void check_metadata(const std::string& name, const Value& metadata) {
  if (metadata.kind() != Value::Kind::kMap ||
      std::ranges::any_of(metadata.as_map(), &Key::is_int, &Entry::key)) {
    fail(Code::kInvalidArgument, "the metadata must be null, or a map with string keys");
  }
  const bool is_step = sets::save_of_file(name.substr(name.rfind('/') + 1)).has_value();
  if (metadata.as_map().find(sets::kManifestKey) != nullptr && !name.ends_with(sets::kManifestName) &&
      !is_step) {
    fail(Code::kInvalidArgument, "the metadata key {} is reserved for sharded checkpoints: use another",
         quote(sets::kManifestKey));
  }
  if (metadata.as_map().find(sets::kParentKey) != nullptr && !is_step) {
    fail(Code::kInvalidArgument, "the metadata key {} is reserved for the steps of a series: use another",
         quote(sets::kParentKey));
  }
  for_each_leaf(metadata, [](const Path& path, const Value& leaf) {
    if (!leaf.is_tensor()) return;
    fail(Code::kUnsupported,
         "the metadata cannot hold a tensor, but has one at {}: make it a number or a list", describe(path));
  });
}

}  // namespace

const formats::Format& check_options(const std::string& name, const WriteOptions& options,
                                     TreeLimits& counted, const formats::Format* kept) {
  const formats::Format* format =
      options.format.empty() ? formats::by_extension(name) : &formats::named(options.format);
  if (options.max_shard_size != 0 || names_an_index(name)) {
    fail(Code::kUnsupported,
         "shards and their index are written only by a save or a conversion, to a path or a URL");
  }
  if (format == nullptr) format = kept != nullptr ? kept : &formats::named("keg");
  if (options.compression != Compression::kNone && !format->compresses) {
    fail(Code::kUnsupported, "the {} format cannot be compressed. Save as .keg", format->name);
  }
  if (!options.base.is_null() && !format->makes_deltas) {
    fail(Code::kUnsupported, "the {} format cannot hold a delta. Save as .keg", format->name);
  }
  if (!options.metadata.is_null()) check_metadata(name, options.metadata);
  counted.add_tree(options.metadata, 0, true);
  static_cast<void>(engine::Control(options));  // which checks the number of threads
  return *format;
}

void refuse_module(const Value& tree, const WriteOptions& options) {
  if (tree.kind() != Value::Kind::kRecord || !tree.as_record().type.starts_with("__torch__.")) return;
  for_each_tensor(tree, [&](const Tensor& tensor) {
    if (tensor.is_lazy())
      refuse_loss(Tensor::Impl::of(tensor).blob->reader->name(), "its TorchScript code", options);
  });
}

void rethrow_for(const std::string& name, const Error& error) {
  throw Error(error.code(), fmt::format("{}: {}", printable(name), error.what()), error.os_error());
}

void refuse_loss(const std::string& file, std::string_view what, const WriteOptions& options) {
  if (options.drop_unsupported) return;
  fail(Code::kUnsupported,
       "{}: converting it would lose {}. To keep the rest alone, give the option `drop_unsupported`",
       printable(file), what);
}

void save_within(const Output& output, const Value& tree, const WriteOptions& options,
                 std::vector<io::Audience> origins, bool shares_extents) {
  const std::string& name = Output::Impl::name(output);
  const CancelScope scope(options.cancelled);
  refuse_module(tree, options);
  const formats::Format* kept = format_to_keep(output, options);
  bool opening = false;
  std::unique_ptr<io::Target> target;
  try {
    TreeLimits counted(options.limits, "");
    const formats::Format& format = check_options(name, options, counted, kept);
    counted.add_tree(tree);
    // Formats would blame their headers, which hold the checksums.
    for_each_tensor(tree, [](const Tensor& tensor) { engine::Layout::expect_room(0, tensor); });
    if (kept != nullptr) expect_same_tree(format, tree, options);
    const formats::OpenTarget open = [&]() -> io::Target& {
      if (std::exchange(opening, true)) return *target;
      if (const Location* location = Output::Impl::location(output))
        refuse_own_base(*location, options, &tree);
      target = Output::Impl::open(output, options, &tree, std::move(origins));
      if (shares_extents) target->share_extents();
      return *target;
    };
    options.memory_budget == 0 ? format.write(tree, options, open)
                               : format.write(tree, for_engine(output, options), open);
  } catch (const Error& error) {
    if (opening) throw;
    rethrow_for(name, kept != nullptr && error.code() == Code::kUnsupported ? as_kept(*kept, error) : error);
  }
  target->commit();
}

}  // namespace archive

void save(const Output& output, const Value& tree, const WriteOptions& options) {
  if (archive::is_folder_of_shards(output, options)) return archive::save_shards(output, tree, options, {});
  archive::save_within(output, tree, options, {});
}

std::vector<std::string_view> format_names() {
  std::vector<std::string_view> names;
  for (const formats::Format* format : formats::all()) names.push_back(format->name);
  return names;
}

}  // namespace keg
