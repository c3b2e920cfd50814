#pragma once

#include <string>
#include <vector>

#include "cli/failure.hpp"
#include "tensorkeg/checkpoints.hpp"
#include "tensorkeg/follower.hpp"

namespace keg::cli {

/// The command line. Each command reads the fields that it has options for.
struct Request {
  std::string file;                ///< The input, or the first of two.
  std::string second_file;         ///< B of diff, and OUT of convert.
  std::vector<std::string> files;  ///< Of verify.
  std::string path;                ///< Of show and stats.
  std::string format;
  std::string second_format;
  std::vector<std::string> bases;  ///< Oldest first.
  std::string compression;
  std::optional<std::int64_t> step;  ///< Of convert.
  std::vector<std::string> select;
  std::vector<std::string> exclude;
  std::vector<std::string> rename;  ///< Each is "OLD=NEW".
  std::string dtype;
  std::string max_shard_size;
  CheckpointOptions series;  ///< Of prune.
  PruneOptions pruning;
  FollowOptions following;  ///< Of follow.
  bool once = false;
  int threads = 0;
  bool json = false;
  bool all = false;
  bool ignore_metadata = false;
  bool no_checksum = false;
  bool drop_unsupported = false;
  bool no_sync = false;
  bool no_atomic = false;
};

Status ls(const Request& request);
Status show(const Request& request);
Status stats(const Request& request);
Status verify(const Request& request);
Status diff(const Request& request);
Status convert(const Request& request);
Status prune(const Request& request);
Status follow(const Request& request);

/// `ls`, for the folder of a series.
Status list_series(const Request& request);

}  // namespace keg::cli
