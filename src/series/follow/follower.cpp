#include "series/follow/follower.hpp"

#include <thread>

#include "core/cancel.hpp"
#include "series/resume.hpp"
#include "sets/pin.hpp"

namespace keg {

struct Changes::Impl {
  std::shared_ptr<const series::Update> update;
  std::vector<std::pair<std::size_t, std::string>> changed;
};

std::size_t Changes::size() const { return impl_ ? impl_->changed.size() : 0; }

Change Changes::at(std::size_t number) const {
  if (number >= size()) fail(Code::kNotFound, "there are {} changes, and so no number {}", size(), number);
  return impl_->update->change_of(impl_->changed[number].first, impl_->changed[number].second);
}

Follower::Follower(const Location& series, FollowOptions options)
    : impl_(std::make_unique<Impl>(Impl{store::anchored(series), std::move(options)})) {
  static_cast<void>(engine::Control(impl_->options.threads));  // which checks their number
}

Follower::Follower(Follower&& other) noexcept = default;
Follower& Follower::operator=(Follower&& other) noexcept = default;
Follower::~Follower() = default;

std::optional<std::int64_t> Follower::prepare(std::chrono::milliseconds timeout) {
  using Clock = std::chrono::steady_clock;
  using std::chrono::milliseconds;
  Impl& self = *impl_;
  const CancelScope scope(self.options.cancelled);
  for (const Clock::time_point start = Clock::now();; check_cancelled()) {
    const Clock::time_point asked = Clock::now();
    const sets::Catalog catalog = sets::list_steps(self.series);
    const sets::Commit* latest = catalog.latest();
    const auto is_latest = [&](const sets::Commit& commit) {
      return latest != nullptr && latest->name() == commit.name();
    };
    if (self.prepared && is_latest(self.prepared->commit())) return self.prepared->commit().step;

    if (latest != nullptr && !(self.held.commit && is_latest(*self.held.commit))) {
      try {
        self.prepared =
            std::make_shared<series::Update>(self.series, *latest, self.held, self.options, self.keeps_own);
        return latest->step;
      } catch (const Error& error) {
        if ((!sets::is_damage(error.code()) && error.os_error() != ESTALE) ||
            !series::has_left(self.series, *latest))
          throw;
        continue;
      }
    }
    self.prepared.reset();
    const auto waited = std::chrono::duration_cast<milliseconds>(Clock::now() - start);
    if (waited >= timeout) return {};
    // A long listing is repeated less often, and so is one that has shown nothing for long.
    const auto pause = std::max<Clock::duration>(std::clamp(waited / 20, milliseconds(10), milliseconds(250)),
                                                 Clock::now() - asked);
    for (auto left = std::min(std::chrono::ceil<milliseconds>(pause), timeout - waited); left.count() > 0;
         check_cancelled()) {
      const milliseconds now = std::min(left, milliseconds(kWaitMilliseconds));
      std::this_thread::sleep_for(now);
      left -= now;
    }
  }
}

void Follower::commit() {
  if (const std::shared_ptr<series::Update> update = std::exchange(impl_->prepared, nullptr))
    impl_->held = update->apply(impl_->options.threads);
}

std::optional<std::int64_t> Follower::step() const {
  const std::optional<sets::Commit>& commit = impl_->held.commit;
  return commit ? std::optional(commit->step) : std::nullopt;
}

Changes Follower::changes() const {
  Changes changes;
  if (impl_->prepared)
    changes.impl_ =
        std::make_shared<const Changes::Impl>(Changes::Impl{impl_->prepared, impl_->prepared->changed()});
  return changes;
}

}  // namespace keg
