#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeg/archive.hpp"
#include "tensorkeg/sharded.hpp"

#pragma GCC visibility push(default)
// The checkpoints of one run, as a series of steps in a folder. docs/checkpoints.md is their manual.
namespace keg {

using Metrics = std::map<std::string, double>;

/// The processes that save each step together.
struct Ranks {
  unsigned rank = 0;
  /// Returns what each rank has passed to it, in their order. It is called from other threads too, one call
  /// at a time, so it needs a communicator of its own. Empty: this process is alone.
  std::function<std::vector<Bytes>(const Bytes& own)> all_gather{};
};

enum class Best { kMin, kMax };

struct CheckpointOptions {
  /// A step stays if any of these keeps it, and the latest always does. If all are 0, every step stays.
  std::int64_t keep_last = 0;
  /// The steps that are multiples of this.
  std::int64_t keep_every = 0;
  std::int64_t keep_best = 0;
  /// Beside those, it keeps the steps for which this is true. It is asked on the save's thread.
  std::function<bool(std::int64_t step)> keep_if{};
  /// The metric that makes a step the best. Every save must give it.
  std::string best_by{};
  Best best_mode = Best::kMin;
  /// One save in this many is full, and each of the others a delta against the one before. Above 1, all are
  /// compressed.
  std::int64_t full_every = 1;
  /// For each save that gives none of its own. Its `cancelled` is also asked in the calls that take no
  /// options.
  WriteOptions write{};
  /// With several, all must make the same calls of `save`, `resume` and `rewind`, and a failure on one is
  /// thrown on all.
  Ranks ranks{};
};

struct Resumed {
  /// Empty in a new run.
  std::optional<std::int64_t> step{};
  Value state{};
  /// What is wrong with each later step, the latest first.
  std::vector<Error> passed_over{};
};

/// A step, as its commit record has it.
struct StepInfo {
  std::int64_t step = 0;
  /// The name of its file in the series' folder.
  std::string file{};
  /// The full step that its chain starts at: its own number, unless it is a delta.
  std::int64_t full_step = 0;
  /// Whether `resume` or `rewind` has taken it out of the series.
  bool is_aside = false;
  /// Of its own files.
  std::uint64_t bytes = 0;
  /// In seconds since 1970.
  double time = 0;
  Metrics metrics{};
  /// Set, in the place of the last three, if the record is damaged.
  std::optional<Error> damage{};
};

struct PruneOptions {
  /// Remove nothing, and write nothing.
  bool dry_run = false;
  /// Remove the steps that were set aside too.
  bool aside = false;
  /// Go on if the last writer may still be running. Its next save then fails.
  bool take_over = false;
};

struct Pruned {
  std::vector<std::int64_t> steps{};
  /// Those of the steps that no other needs, and what dead writers left.
  std::vector<std::string> files{};
};

/// Ownership: it keeps the memory of one snapshot, or of two with deltas, until `close`.
/// Lifetime:  destroying it waits for the last save, and drops any failure: call `close`.
/// Threads:   any number, whose calls take turns. Each call first waits for a save that is under way. A
///            forked child can only read.
/// Throws:    Error. A save's failure is thrown once, by the next call that saves, loads, resumes, rewinds,
///            prunes, waits or closes, which then does nothing else. With kMismatch, another process has
///            written to the series, and this one cannot until it resumes.
class Checkpoints {
 public:
  /// Nothing is read or written yet.
  explicit Checkpoints(const Location& folder, CheckpointOptions options = {});
  Checkpoints(Checkpoints&& other) noexcept;
  Checkpoints& operator=(Checkpoints&& other) noexcept;
  ~Checkpoints();

  /// Returns once `state` is copied. Another thread writes it, commits it, and removes what is no longer
  /// kept. `step` must be above `latest()`.
  void save(std::int64_t step, Value state, const Metrics& metrics = {},
            const std::optional<WriteOptions>& options = {});
  /// The same for this rank's part of a step. Together, the ranks' pieces must cover each tensor once.
  void save_pieces(std::int64_t step, const std::vector<Piece>& pieces, const Metrics& metrics = {},
                   const std::optional<WriteOptions>& options = {});
  /// Faults in the memory for copies of such a state, so that the first saves block no longer than later
  /// ones.
  void reserve(const Value& state);
  void wait();
  /// Waits, and returns the failure that the next call will throw, if any.
  [[nodiscard]] std::exception_ptr failure() const;
  /// Waits, frees the memory, and records that this process has stopped writing. It can save again later.
  void close();

  /// Loads the newest step that is whole, and sets the later ones aside. Throws if all are damaged.
  Resumed resume(const ReadOptions& options = {});
  /// The same, but it checks the step and gives it to `restore`, which may call `load_into`.
  Resumed resume_with(const std::function<void(const Location& step)>& restore,
                      const ReadOptions& options = {});
  /// Checks this step, and sets those after it aside. Their files stay, and their numbers can be saved again.
  void rewind(std::int64_t step);
  /// Removes now what the options do not keep, as each save does.
  Pruned prune(const PruneOptions& options = {});

  /// In rising order.
  [[nodiscard]] std::vector<std::int64_t> steps() const;
  [[nodiscard]] std::optional<std::int64_t> latest() const;
  /// By `best_by`. Of equals, the earliest.
  [[nodiscard]] std::optional<std::int64_t> best() const;
  /// The steps, and then those set aside. It reads each one's record.
  [[nodiscard]] std::vector<StepInfo> describe() const;

  /// Each takes the latest step unless one is given, and throws kNotFound if it is not in `steps()`.
  [[nodiscard]] Location path(std::optional<std::int64_t> step = {}) const;
  [[nodiscard]] Value load(std::optional<std::int64_t> step = {}, const ReadOptions& options = {});
  /// Throws if the step's file is not the one that was committed.
  [[nodiscard]] Archive open(const StepInfo& step, const ReadOptions& options = {}) const;

  /// Whether a series has been saved there.
  [[nodiscard]] static bool is_at(const Location& folder);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace keg
#pragma GCC visibility pop
