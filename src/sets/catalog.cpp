#include "sets/catalog.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <random>

#include "core/text.hpp"
#include "store/access.hpp"

namespace keg::sets {
namespace {

constexpr std::size_t kCountDigits = 8;
constexpr std::size_t kTermDigits = 16;

// Takes a name apart loosely. A name is ours only if its fields give it back exactly.
class NameFields {
 public:
  NameFields(std::string_view name, std::string_view start)
      : rest_(name.substr(std::min(name.size(), start.size()))) {}

  std::string text() {
    const std::string_view field = rest_.substr(0, rest_.find_first_of("-."));
    rest_.remove_prefix(std::min(rest_.size(), field.size() + 1));
    return std::string(field);
  }
  std::int64_t number() {
    const std::string field = text();
    std::int64_t number = 0;
    std::from_chars(field.data(), field.data() + field.size(), number);
    return number;
  }

 private:
  std::string_view rest_;
};

std::optional<Cut> parse_cut(std::string_view name) {
  NameFields fields(name, "aside-from-");
  Cut cut;
  cut.step = fields.number();
  cut.term = fields.text();
  return is_term(cut.term) && cut.name() == name ? std::optional(cut) : std::nullopt;
}

// A save that never committed leaves its claim, and at most one step for each term.
void expect_never_committed(const Location& folder, const Catalog& catalog) {
  if (!catalog.aside.empty() && std::ranges::count(catalog.cuts, 0, &Cut::step) == 0) {
    fail(Code::kCorrupt,
         "{}: all its steps are set aside, and the one that it was rewound to is gone. `keg ls` lists their "
         "files",
         printable(folder.name()));
  }
  if (!catalog.aside.empty()) return;
  std::map<std::string, std::int64_t> tried;
  bool has_more = false;
  for (const Store::Entry& entry : store::list(folder)) {
    if (const std::optional<Save> save = save_of_file(entry.name))
      has_more = tried.emplace(save->term, save->step).first->second != save->step || has_more;
  }
  if (tried.empty()) return;
  const std::vector<Store::Entry> writers = store::list(folder.child(kWritersFolder));
  if (!has_more && !writers.empty() && std::ranges::count(writers, kHasSteps, &Store::Entry::name) == 0)
    return;
  // A writer may have committed since the first listing.
  const auto is_record = [](const Store::Entry& entry) { return Commit::parse(entry.name).has_value(); };
  if (std::ranges::any_of(store::list(folder.child(kCommitsFolder)), is_record)) return;
  fail(Code::kCorrupt,
       "{}: it holds the files of steps, but no commit records. If it is a copy, copy the folder {} too",
       printable(folder.name()), quote(kCommitsFolder));
}

}  // namespace

bool is_term(std::string_view text) {
  return text.size() == kTermDigits && text.find_first_not_of("0123456789") >= kCountDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string term_after(const std::string& last) {
  const std::int64_t count = NameFields(std::string_view(last).substr(0, kCountDigits), "").number() + 1;
  std::string term = fmt::format("{:08}{:08x}", count, std::random_device()());
  if (!is_term(term)) fail(Code::kLimit, "a series cannot have more than {} writers in its life", count - 1);
  return term;
}

std::string Save::file() const { return fmt::format("step-{:012}-{}.keg", step, term); }
std::string Save::shard(unsigned rank) const {
  return fmt::format("step-{:012}-{}-{:05}.keg", step, term, rank);
}
std::string Commit::name() const { return fmt::format("{:012}-{}-{:012}.keg", step, term, root); }
std::string Cut::name() const { return fmt::format("aside-from-{:012}-{}", step, term); }

std::optional<Save> save_of_file(std::string_view name) {
  NameFields fields(name, "step-");
  Save save;
  save.step = fields.number();
  save.term = fields.text();
  const bool is_ours = is_term(save.term) && (save.file() == name || save.shard(fields.number()) == name);
  return is_ours ? std::optional(save) : std::nullopt;
}

std::optional<Commit> Commit::parse(std::string_view name) {
  NameFields fields(name, "");
  Commit commit;
  commit.step = fields.number();
  commit.term = fields.text();
  commit.root = fields.number();
  const bool is_ours =
      is_term(commit.term) && commit.root <= commit.step && commit.step < INT64_MAX && commit.name() == name;
  return is_ours ? std::optional(commit) : std::nullopt;
}

const Commit* Catalog::find(std::int64_t step) const {
  const auto found = std::ranges::lower_bound(steps, step, {}, &Commit::step);
  return found != steps.end() && found->step == step ? &*found : nullptr;
}

Catalog list_steps(const Location& folder) {
  Catalog catalog;
  std::vector<Commit> commits;
  for (const Store::Entry& entry : store::list(folder.child(kCommitsFolder))) {
    if (std::optional<Commit> commit = Commit::parse(entry.name)) {
      catalog.last_term = std::max(catalog.last_term, commit->term);
      commits.push_back(std::move(*commit));
    } else if (std::optional<Cut> cut = parse_cut(entry.name)) {
      catalog.last_term = std::max(catalog.last_term, cut->term);
      catalog.cuts.push_back(std::move(*cut));
    }
  }
  std::ranges::sort(catalog.cuts, {}, &Cut::term);
  std::ranges::sort(commits, std::greater<Save>());

  // From the newest back, each step lies below those that came after it, even if a cut has been lost.
  std::int64_t bound = INT64_MAX;
  auto cut = catalog.cuts.rbegin();
  for (Commit& commit : commits) {
    for (; cut != catalog.cuts.rend() && cut->term >= commit.term; ++cut) bound = std::min(bound, cut->step);
    const bool is_listed = commit.step < bound;
    bound = std::min(bound, commit.step);
    (is_listed ? catalog.steps : catalog.aside).push_back(std::move(commit));
  }
  std::ranges::reverse(catalog.steps);
  std::ranges::stable_sort(catalog.aside, {}, &Commit::step);
  if (catalog.steps.empty()) expect_never_committed(folder, catalog);
  return catalog;
}

bool is_series(const Location& folder, const std::vector<Store::Entry>& entries) {
  return std::ranges::any_of(entries, [&](const Store::Entry& entry) {
    if (entry.name != kWritersFolder || !entry.is_folder) return save_of_file(entry.name).has_value();
    return std::ranges::any_of(store::list(folder.child(kWritersFolder)), [](const Store::Entry& claim) {
      return is_term(claim.name.substr(0, claim.name.find('.')));
    });
  });
}

}  // namespace keg::sets
