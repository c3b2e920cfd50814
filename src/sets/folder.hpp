#pragma once

#include <optional>
#include <vector>

#include "tensorkeg/error.hpp"
#include "tensorkeg/store.hpp"

// The files of a checkpoint that any program has saved as a folder.
namespace keg::sets {

struct Contents {
  /// Each index or manifest, and each file of tensors that is no shard.
  std::vector<Location> files{};
  /// Why its save is known not to have finished.
  std::optional<Error> unfinished{};
  /// Whether that is only a last file which is cut off, as later damage may leave it too.
  bool is_cut = false;
  /// What it has lost since.
  std::optional<Error> damage{};
};
Contents contents_of(const Location& folder);

/// Why the files that ranks wrote into a folder with these names are no checkpoint. Empty if there are none,
/// or they have what joins them.
std::optional<Error> fault_of_ranks(const Location& folder, const std::vector<std::string>& names);

/// Whether the file starts as a format does, whatever its name.
bool holds_tensors(const Location& file);

/// What the Hugging Face Trainer writes last.
inline constexpr std::string_view kTrainerState = "trainer_state.json";
Error trainer_unfinished(const Location& folder);

}  // namespace keg::sets
