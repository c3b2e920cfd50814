#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeg/store.hpp"

// What the names in a series' folder say. docs/format.md is their specification.
namespace keg::sets {

inline constexpr std::string_view kCommitsFolder = "commits";
inline constexpr std::string_view kWritersFolder = "writers";
/// In that, from the first commit on.
inline constexpr std::string_view kHasSteps = "has-steps";

/// A term is the time for which one process is the writer. Later ones sort higher.
bool is_term(std::string_view text);
/// A new one after `last`, which may be empty.
std::string term_after(const std::string& last);

/// One attempt to save a step. Within a term the steps rise, and none is tried twice.
struct Save {
  std::string term;
  std::int64_t step = 0;

  /// The file that `open` takes for it, and that of one rank.
  [[nodiscard]] std::string file() const;
  [[nodiscard]] std::string shard(unsigned rank) const;
  friend auto operator<=>(const Save&, const Save&) = default;
};
/// Empty unless the name is one of those.
std::optional<Save> save_of_file(std::string_view name);

struct Commit : Save {
  /// The full step that its chain starts at. It needs the files of its term from there up to itself.
  std::int64_t root = 0;

  [[nodiscard]] std::string name() const;
  static std::optional<Commit> parse(std::string_view name);
};

/// Sets aside the steps from `step` on, of this term and all before.
struct Cut {
  std::string term;
  std::int64_t step = 0;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool covers(const Save& save) const { return save.term <= term && save.step >= step; }
};

struct Catalog {
  /// Each by rising step.
  std::vector<Commit> steps{};
  std::vector<Commit> aside{};
  /// By rising term.
  std::vector<Cut> cuts{};
  /// The highest in any of those.
  std::string last_term{};

  [[nodiscard]] const Commit* find(std::int64_t step) const;
  [[nodiscard]] const Commit* latest() const { return steps.empty() ? nullptr : &steps.back(); }
};

/// Takes one listing, if there are steps. Throws kCorrupt if there are none, and signs that there were.
Catalog list_steps(const Location& folder);
/// Whether a folder with these entries is a series'.
bool is_series(const Location& folder, const std::vector<Store::Entry>& entries);

}  // namespace keg::sets
