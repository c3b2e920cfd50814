#include "series/retention.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "sets/chain.hpp"

namespace keg::series {
namespace {

std::string fault_in(const CheckpointOptions& options, const WriteOptions& write) {
  if (std::min({options.keep_last, options.keep_every, options.keep_best}) < 0)
    return "keep_last, keep_every and keep_best cannot be negative";
  if (options.keep_best > 0 && options.best_by.empty())
    return "keep_best needs best_by, the name of a metric";
  if (options.full_every < 1 || options.full_every > sets::kMostLinks)
    return fmt::format("full_every must be from 1 to {}", sets::kMostLinks);
  if (prunes(options) && !write.durable)
    return "old steps are removed only once the new one is durable: turn `durable` on, or keep every step";
  if (!write.base.is_null()) return "a series chooses each step's base itself: give full_every, and no base";
  if (!write.format.empty() && write.format != "keg")
    return "a step is always a .keg file. `convert` exports it in another format";
  if (options.ranks.rank != 0 && !options.ranks.all_gather) return "a rank above 0 needs all_gather";
  return {};
}

std::optional<double> score_of(const sets::Save& step, const Scores& scores) {
  const auto found = scores.find(step);
  return found != scores.end() ? found->second : std::nullopt;
}

}  // namespace

void check_options(const CheckpointOptions& options, const WriteOptions& write, const std::string& folder) {
  if (const std::string fault = fault_in(options, write); !fault.empty())
    fail(Code::kInvalidArgument, "{}: {}", printable(folder), fault);
}

bool prunes(const CheckpointOptions& options) {
  return options.keep_last > 0 || options.keep_every > 0 || options.keep_best > 0;
}

std::vector<const sets::Commit*> by_merit(const std::vector<sets::Commit>& steps, const Scores& scores,
                                          Best mode) {
  std::vector<std::pair<double, const sets::Commit*>> scored;
  for (const sets::Commit& step : steps) {
    const double score = score_of(step, scores).value_or(NAN);
    if (!std::isnan(score)) scored.emplace_back(mode == Best::kMin ? score : -score, &step);
  }
  std::ranges::sort(scored);
  std::vector<const sets::Commit*> order(scored.size());
  std::ranges::transform(scored, order.begin(), [](const auto& one) { return one.second; });
  return order;
}

std::vector<sets::Commit> take_unkept(std::vector<sets::Commit>& steps, const Scores& scores,
                                      const CheckpointOptions& options) {
  if (!prunes(options) || steps.empty()) return {};
  const std::int64_t count = std::ssize(steps);
  std::vector<bool> kept(count);
  for (std::int64_t i = 0; i < count; ++i) {
    kept[i] = count - i <= std::max<std::int64_t>(options.keep_last, 1) ||
              (options.keep_every > 0 && steps[i].step % options.keep_every == 0) ||
              (options.keep_best > 0 && !score_of(steps[i], scores)) ||
              (options.keep_if && options.keep_if(steps[i].step));
  }
  if (options.keep_best > 0) {
    const std::vector<const sets::Commit*> best = by_merit(steps, scores, options.best_mode);
    for (std::int64_t i = 0; i < std::min(options.keep_best, std::ssize(best)); ++i)
      kept[best[i] - steps.data()] = true;
  }
  // The steps of the last chain come last, and all hang on one file.
  std::int64_t other = count - 1;
  while (other >= 0 && steps[other].term == steps.back().term && steps[other].root == steps.back().root)
    --other;
  if (options.keep_last > 1 && other >= 0 && std::count(kept.begin(), kept.begin() + other, true) == 0)
    kept[other] = true;

  std::vector<sets::Commit> staying;
  std::vector<sets::Commit> going;
  for (std::int64_t i = 0; i < count; ++i) (kept[i] ? staying : going).push_back(std::move(steps[i]));
  steps = std::move(staying);
  return going;
}

std::vector<sets::Save> unreachable(const Files& files, const sets::Catalog& catalog) {
  std::map<sets::Save, std::int64_t> last_needed;  // by the root of each chain
  for (const auto* commits : {&catalog.steps, &catalog.aside}) {
    for (const sets::Commit& commit : *commits) {
      std::int64_t& last = last_needed[{commit.term, commit.root}];
      last = std::max(last, commit.step);
    }
  }
  std::vector<sets::Save> loose;
  sets::Save reach;
  auto chain = last_needed.begin();
  for (const auto& [save, names] : files) {
    for (; chain != last_needed.end() && chain->first <= save; ++chain)
      reach = std::max(reach, sets::Save{chain->first.term, chain->second});
    if (save > reach) loose.push_back(save);
  }
  return loose;
}

}  // namespace keg::series
