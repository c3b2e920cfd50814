#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What the names in a checkpoint's folder say, whichever program saved it.
namespace keg::sets {

inline constexpr std::string_view kManifestName = "manifest.keg";
/// What makes a folder a checkpoint of torch's own writer.
inline constexpr std::string_view kTorchMetadataName = ".metadata";

/// The names that stand for a whole folder. Two of them are two models.
inline constexpr std::string_view kUsualNames[] = {kManifestName,       kTorchMetadataName,
                                                   "model.safetensors", "model.safetensors.index.json",
                                                   "model.keg",         "model.keg.index.json"};
/// These count only without those: a repository often has its model in this form too.
inline constexpr std::string_view kOlderNames[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};

/// "shard-RANK-RANDOM.keg"
bool is_shard_name(std::string_view name);
/// "__0_0.distcp"
inline bool is_distcp_name(std::string_view name) { return name.ends_with(".distcp"); }
/// "__0.metadata", which torch writes for each rank that saves by itself.
bool is_rank_metadata_name(std::string_view name);

/// "model.safetensors.index.json", or a variant's "model.safetensors.index.fp16.json".
bool is_index_name(std::string_view name);
/// The single files that such an index stands in place of.
std::vector<std::string> singles_of(std::string_view index);

/// Whether the name alone says that it is a file of tensors.
bool is_named_as_tensors(std::string_view name);
/// Whether it is that of what trainers keep beside the weights, such as "optimizer.pt".
bool is_training_state(std::string_view name);

/// Whether it is numbered as one of several, however loosely.
inline bool is_numbered(std::string_view name) { return name.find("-of-0") != std::string_view::npos; }

/// A name such as "model-00002-of-00003.safetensors".
struct Numbered {
  std::string start;
  int number;
  int count;
  std::string end;

  /// Empty unless both numbers have five digits, and the first is from 1 to the second.
  static std::optional<Numbered> of(std::string_view name);
  /// The name of another of the same set.
  [[nodiscard]] std::string name(int other) const;
};

/// Whether it is that of a part of a split GGUF model, which needs no index.
bool is_gguf_part(std::string_view name);
/// For such a part, the name of the first. Otherwise the name itself.
std::string first_part_of(const std::string& name);

/// Whether a name that a file gives leads to nothing outside that file's folder.
bool stays_inside(const std::string& name);

}  // namespace keg::sets
