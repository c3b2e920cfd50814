#pragma once

#include <map>

#include "sets/catalog.hpp"
#include "sets/file.hpp"

// The commit record of one step of a series.
namespace keg::sets {

struct CommitRecord {
  /// In seconds since 1970.
  double time = 0;
  std::map<std::string, double> metrics{};
  /// The pin of the step's file, and then those of any shards.
  List files{};
  /// How the run stores its deltas, if it has any.
  std::optional<Deltas> deltas{};

  [[nodiscard]] Value to_value(const Commit& commit) const;
};

Location record_location(const Location& folder, const Commit& commit);
CommitRecord read_record(const Location& folder, const Commit& commit);

/// One of the record's files, once it is seen to match its pin.
File open_step(const Location& folder, const Commit& commit, const CommitRecord& record,
               std::size_t file = 0);
/// The latest step, or else the one given. Throws kNotFound if there is none.
File open_step(const Location& folder, std::optional<std::int64_t> step);
/// The same, from a catalog.
const Commit& expect_step(const Location& folder, const Catalog& catalog, std::optional<std::int64_t> step);

/// The step that a name such as "run/step-900" stands for. Empty if the name or its folder is of another
/// kind.
std::optional<File> step_called(const Location& location);

}  // namespace keg::sets
