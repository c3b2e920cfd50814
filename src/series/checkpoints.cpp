#include "tensorkeg/checkpoints.hpp"

#include <algorithm>
#include <future>

#include "core/cancel.hpp"
#include "io/cores.hpp"
#include "io/fork.hpp"
#include "series/resume.hpp"
#include "series/steps.hpp"
#include "sets/manifest.hpp"
#include "sets/pin.hpp"

namespace keg {

struct Checkpoints::Impl {
  enum Access { kAsks, kLoads, kWrites, kWritesTogether };

  // Marks a thread as working for these Checkpoints, where a further call would wait for itself.
  class Visit {
   public:
    explicit Visit(const Impl& impl) : outer_(visited()) {
      if (outer_ == &impl) {
        fail(Code::kInvalidArgument,
             "{}: a callback or signal handler cannot use the Checkpoints whose call it interrupts",
             printable(impl.folder.name()));
      }
      visited() = &impl;
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { visited() = outer_; }

   private:
    static const Impl*& visited() {
      thread_local const Impl* impl = nullptr;
      return impl;
    }
    const Impl* outer_;
  };

  // One call's turn, which starts when the save under way has ended.
  class Turn {
   public:
    Turn(Impl& impl, Access access, const CancelCallback& cancelled) : scope_(cancelled) {
      if (!impl.birthplace.is_here()) {
        if (access < kWrites) return;
        fail(Code::kInvalidArgument,
             "{}: these Checkpoints belong to the process that this one was forked from",
             printable(impl.folder.name()));
      }
      visit_.emplace(impl);
      lock_ = impl.mutex.lock_unless_cancelled();
      if (impl.saving.valid()) {
        while (impl.saving.wait_for(std::chrono::milliseconds(kWaitMilliseconds)) !=
               std::future_status::ready)
          check_cancelled();
        impl.failure = impl.saving.get();
      }
      // Some ranks may have been told of a failure already.
      if (access == kWritesTogether) impl.team.on_each([&] { return impl.throw_failure(), Value(); });
      if (access != kAsks) impl.throw_failure();
    }
    Turn(Impl& impl, Access access) : Turn(impl, access, impl.options.write.cancelled) {}

   private:
    CancelScope scope_;
    std::optional<Visit> visit_;
    std::unique_lock<io::Mutex> lock_;
  };

  Impl(const Location& given, CheckpointOptions chosen)
      : folder(store::anchored(given)), options(std::move(chosen)) {
    series::check_options(options, options.write, folder.name());
  }

  void throw_failure() {
    if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
  }

  void save(series::Pending step, const std::function<Value()>& make_tree) {
    const CancelCallback cancelled = step.options.cancelled;
    const Turn turn(*this, kWritesTogether, cancelled);
    writer.take(step, make_tree);
    saving = std::async(std::launch::async, [this, cancelled, step = std::move(step)]() mutable {
      const CancelScope scope(cancelled);
      const Visit visit(*this);
      try {
        io::unpin();
        writer.write(std::move(step));
        return std::exception_ptr();
      } catch (const std::exception&) {
        return std::current_exception();
      }
    });
  }

  Location folder;
  CheckpointOptions options;
  series::Team team{options.ranks};
  series::Ledger ledger{folder, options};
  series::StepWriter writer{folder, options, team, ledger};

  io::Birthplace birthplace;
  io::Mutex mutex;
  std::exception_ptr failure;
  std::future<std::exception_ptr> saving;
};

Checkpoints::Checkpoints(const Location& folder, CheckpointOptions options)
    : impl_(std::make_unique<Impl>(folder, std::move(options))) {}
Checkpoints::Checkpoints(Checkpoints&& other) noexcept = default;

Checkpoints& Checkpoints::operator=(Checkpoints&& other) noexcept {
  Checkpoints old(std::move(other));
  std::swap(impl_, old.impl_);
  return *this;
}

Checkpoints::~Checkpoints() {
  // A forked child would wait for a thread that it lacks.
  if (impl_ && !impl_->birthplace.is_here()) std::ignore = impl_.release();
}

void Checkpoints::save(std::int64_t step, Value state, const Metrics& metrics,
                       const std::optional<WriteOptions>& options) {
  impl_->save({.step = step, .metrics = metrics, .options = options.value_or(impl_->options.write)},
              [&] { return std::move(state); });
}

void Checkpoints::save_pieces(std::int64_t step, const std::vector<Piece>& pieces, const Metrics& metrics,
                              const std::optional<WriteOptions>& options) {
  impl_->save({.step = step,
               .is_sharded = true,
               .metrics = metrics,
               .options = options.value_or(impl_->options.write)},
              [&] { return sets::shard_tree(pieces, impl_->folder.name()); });
}

void Checkpoints::reserve(const Value& state) {
  const Impl::Turn turn(*impl_, Impl::kWrites);
  impl_->writer.prepare(series::Snapshot::size_for(state));
}

void Checkpoints::wait() { const Impl::Turn turn(*impl_, Impl::kLoads); }

std::exception_ptr Checkpoints::failure() const {
  const Impl::Turn turn(*impl_, Impl::kAsks);
  return impl_->birthplace.is_here() ? impl_->failure : nullptr;
}

void Checkpoints::close() {
  const Impl::Turn turn(*impl_, Impl::kAsks);
  if (!impl_->birthplace.is_here()) return;
  impl_->writer.forget();
  try {
    impl_->ledger.close();
  } catch (const std::exception&) {
    if (!impl_->failure) throw;
  }
  impl_->throw_failure();
}

Resumed Checkpoints::resume(const ReadOptions& options) { return resume_with({}, options); }

Resumed Checkpoints::resume_with(const std::function<void(const Location&)>& restore,
                                 const ReadOptions& options) {
  const Impl::Turn turn(*impl_, Impl::kWritesTogether, options.cancelled);
  // With either, a step that is whole could pass for damaged.
  if (!options.base.is_null() || (!options.format.empty() && options.format != "keg"))
    fail(Code::kInvalidArgument, "{}: a step is a .keg file that finds its own base",
         printable(impl_->folder.name()));
  ReadOptions checking = options;
  checking.verify = true;
  return series::resume(impl_->folder, impl_->team, impl_->ledger, restore, checking);
}

void Checkpoints::rewind(std::int64_t step) {
  const Impl::Turn turn(*impl_, Impl::kWritesTogether);
  impl_->team.on_first([&] {
    const sets::Catalog catalog = sets::list_steps(impl_->folder);
    const sets::Commit& commit = sets::expect_step(impl_->folder, catalog, step);
    const WriteOptions& write = impl_->options.write;
    if (&commit != catalog.latest())
      series::check_step(impl_->folder, commit, 0, 1,
                         {.threads = write.threads, .limits = write.limits, .cancelled = write.cancelled});
    impl_->ledger.continue_from(&commit, catalog);
    return Value();
  });
}

Pruned Checkpoints::prune(const PruneOptions& options) {
  const Impl::Turn turn(*impl_, Impl::kWrites);
  return impl_->ledger.prune(options);
}

std::vector<std::int64_t> Checkpoints::steps() const {
  const Impl::Turn turn(*impl_, Impl::kAsks);
  const sets::Catalog catalog = sets::list_steps(impl_->folder);
  std::vector<std::int64_t> steps(catalog.steps.size());
  std::ranges::transform(catalog.steps, steps.begin(), &sets::Commit::step);
  return steps;
}

std::optional<std::int64_t> Checkpoints::latest() const {
  const std::vector<std::int64_t> all = steps();
  return all.empty() ? std::nullopt : std::optional(all.back());
}

std::optional<std::int64_t> Checkpoints::best() const {
  const Impl::Turn turn(*impl_, Impl::kAsks);
  if (impl_->options.best_by.empty())
    fail(Code::kInvalidArgument, "{}: best() needs best_by, the name of a metric",
         printable(impl_->folder.name()));
  const sets::Catalog catalog = sets::list_steps(impl_->folder);
  // A forked child may have the ledger in the middle of a change.
  series::Ledger fresh(impl_->folder, impl_->options);
  series::Ledger& ledger = impl_->birthplace.is_here() ? impl_->ledger : fresh;
  const auto order =
      series::by_merit(catalog.steps, ledger.scores_of(catalog.steps, true), impl_->options.best_mode);
  return order.empty() ? std::nullopt : std::optional(order[0]->step);
}

std::vector<StepInfo> Checkpoints::describe() const {
  const Impl::Turn turn(*impl_, Impl::kAsks);
  sets::Catalog catalog = sets::list_steps(impl_->folder);
  const std::size_t listed = catalog.steps.size();
  std::vector<sets::Commit> commits = std::move(catalog.steps);
  std::ranges::move(catalog.aside, std::back_inserter(commits));
  std::vector<StepInfo> steps(commits.size());
  const auto entry = [&](std::size_t i) -> StepInfo& {
    return steps[i] = {commits[i].step, commits[i].file(), commits[i].root, i >= listed};
  };
  const auto fill = [&](std::size_t i, const sets::CommitRecord& record) {
    StepInfo& step = entry(i);
    step.time = record.time;
    step.metrics = record.metrics;
    for (const Value& pin : record.files) step.bytes += pin["size"].as_int();
  };
  series::read_records(impl_->folder, commits, fill,
                       [&](std::size_t i, const Error& error) { entry(i).damage = error; });
  std::erase_if(steps, [](const StepInfo& step) { return step.file.empty(); });
  return steps;
}

Location Checkpoints::path(std::optional<std::int64_t> step) const {
  const Impl::Turn turn(*impl_, Impl::kAsks);
  return impl_->folder.child(sets::expect_step(impl_->folder, sets::list_steps(impl_->folder), step).file());
}

Value Checkpoints::load(std::optional<std::int64_t> step, const ReadOptions& options) {
  const Impl::Turn turn(*impl_, Impl::kLoads, options.cancelled);
  const Location& folder = impl_->folder;
  while (true) {
    const sets::Commit commit = sets::expect_step(folder, sets::list_steps(folder), step);
    try {
      return series::load_step(folder, commit, options);
    } catch (const Error& error) {
      const bool may_have_left = sets::is_damage(error.code()) || error.os_error() == ESTALE;
      if (may_have_left && series::has_left(folder, commit)) continue;
      // As "not found" it would pass for a step that was never saved.
      if (error.code() == Code::kNotFound) throw Error(Code::kCorrupt, error.what());
      throw;
    }
  }
}

Archive Checkpoints::open(const StepInfo& step, const ReadOptions& options) const {
  const Impl::Turn turn(*impl_, Impl::kAsks, options.cancelled);
  const std::optional<sets::Save> save = sets::save_of_file(step.file);
  if (!save) fail(Code::kInvalidArgument, "{} is not the file of a step", quote(step.file));
  const sets::Commit commit{*save, step.full_step};
  try {
    sets::open_step(impl_->folder, commit, sets::read_record(impl_->folder, commit));
    return keg::open(impl_->folder.child(step.file), options);
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound || series::has_left(impl_->folder, commit)) throw;
    throw Error(Code::kCorrupt, error.what());
  }
}

bool Checkpoints::is_at(const Location& folder) {
  return store::is_folder(folder) && sets::is_series(folder, store::list(folder));
}

}  // namespace keg
