#include "archive/step_order.hpp"

#include <algorithm>
#include <cctype>

#include "core/text.hpp"
#include "formats/format.hpp"

namespace keg::archive {
namespace {

constexpr std::string_view kDigits = "0123456789";

struct Numbered {
  Rank epoch;
  Rank step;
  // All its whole numbers, and the name with "#" for each.
  Rank all;
  std::string pattern;
  // Whether a number stands by itself, and so may count something, as that in "fp16" does not.
  bool has_counter = false;
  // Whether it can be read in two ways.
  bool is_unclear = false;
};

// The letters before `at`, with a mark between them and it passed over.
std::string word_before(std::string_view name, std::size_t at) {
  at -= at > 0 && std::string_view("-_= .").find(name[at - 1]) != std::string_view::npos ? 1 : 0;
  std::string word;
  for (; at > 0 && std::isalpha(static_cast<unsigned char>(name[at - 1])) != 0; --at)
    word.insert(word.begin(), static_cast<char>(std::tolower(name[at - 1])));
  return word;
}

// The same after `at`.
std::string word_after(std::string_view name, std::size_t at) {
  at += at < name.size() && (name[at] == '-' || name[at] == '_') ? 1 : 0;
  std::string word;
  for (; at < name.size() && std::isalpha(static_cast<unsigned char>(name[at])) != 0; ++at)
    word += static_cast<char>(std::tolower(name[at]));
  return word;
}

bool names_steps(const std::string& word) {
  return word.ends_with("step") || word.ends_with("steps") || word == "iter" || word == "iteration" ||
         word == "it";
}
bool names_epochs(const std::string& word) { return word == "epoch" || word == "epochs" || word == "ep"; }

Numbered numbers_in(std::string_view name) {
  if (formats::by_extension(name) != nullptr) name = name.substr(0, name.rfind('.'));
  const auto end_of_digits = [&](std::size_t at) {
    return std::min(name.find_first_not_of(kDigits, at), name.size());
  };
  Numbered found;
  Rank bare;  // after "checkpoint", which a "step" or an "epoch" goes before
  for (std::size_t at = 0, end = 0; at < name.size(); at = end) {
    end = end_of_digits(at);
    if (end == at) {
      found.pattern += name[end++];
      continue;
    }
    found.pattern += '#';
    const std::string word = word_before(name, at);
    const bool is_step = names_steps(word);
    const bool is_epoch = names_epochs(word);
    if (!is_step && !is_epoch && name.substr(end).starts_with('.') && end_of_digits(end + 1) > end + 1) {
      end = end_of_digits(end + 1);
      continue;
    }
    const std::string next = word_after(name, end);
    // A number with no label before it may own the one after it, as in "1000-steps-30".
    found.is_unclear = found.is_unclear || (word.empty() && (names_steps(next) || names_epochs(next)) &&
                                            name.find_first_of(kDigits, end) != std::string_view::npos);
    // "1k" is a thousand, and "1.5k" would need rounding.
    const bool is_counter = is_step || is_epoch || word == "checkpoint" || word == "ckpt";
    const bool has_fraction = name.substr(end).starts_with('.') && end_of_digits(end + 1) > end + 1;
    found.is_unclear =
        found.is_unclear || (is_step && has_fraction && word_after(name, end_of_digits(end + 1)) == "k");
    std::string digits(name.substr(at, end - at));
    if (is_counter && next == "k" && std::isalpha(static_cast<unsigned char>(name[end])) != 0)
      digits += "000";
    digits.erase(0, digits.find_first_not_of('0'));
    const Rank::value_type& number = found.all.emplace_back(digits.size(), digits);
    if (is_step || is_epoch) (is_step ? found.step : found.epoch) = {number};
    if (word == "checkpoint" || word == "ckpt") bare = {number};
    found.has_counter =
        found.has_counter || at == 0 || std::isalpha(static_cast<unsigned char>(name[at - 1])) == 0;
  }
  if (found.step.empty() && found.epoch.empty() && found.all.size() == 1) found.step = bare;
  return found;
}

bool is_labelled(const Numbered& one) { return !one.step.empty() || !one.epoch.empty(); }

}  // namespace

std::vector<Rank> ranks_of(const std::vector<std::string>& names, const std::string& folder) {
  std::vector<Numbered> all(names.size());
  std::ranges::transform(names, all.begin(), numbers_in);
  const bool by_label = std::ranges::any_of(all, is_labelled);
  const auto counts = [&](const Numbered& one) { return !by_label || is_labelled(one) || one.has_counter; };
  const auto each_has = [&](Rank Numbered::* label) {
    return std::ranges::all_of(all,
                               [&](const Numbered& one) { return !counts(one) || !(one.*label).empty(); });
  };
  const bool by_epoch = each_has(&Numbered::epoch);
  const bool by_step = each_has(&Numbered::step);

  std::vector<Rank> ranks(names.size());
  const std::size_t first = std::ranges::find_if(all, counts) - all.begin();
  for (std::size_t i = first; i < all.size(); ++i) {
    const Numbered& one = all[i];
    if (!counts(one)) continue;
    const bool is_like_first =
        by_label
            ? one.step.empty() == all[first].step.empty() && one.epoch.empty() == all[first].epoch.empty()
            : one.pattern == all[first].pattern && (i == first || !one.all.empty());
    if ((!by_epoch && !by_step && !is_like_first) ||
        (i != first && (one.is_unclear || all[first].is_unclear))) {
      fail(Code::kInvalidArgument,
           "{}: nothing tells which of {} and {} is later. Give each name its step, as in step-100",
           printable(folder), quote(names[first]), quote(names[i]));
    }
    // Steps may be counted anew in each epoch. A name with no whole number still gets a rank.
    ranks[i] = {{}};
    for (const Rank& part : {by_epoch ? one.epoch : Rank(), by_step || by_epoch ? one.step : one.all})
      ranks[i].insert(ranks[i].end(), part.begin(), part.end());
  }
  return ranks;
}

}  // namespace keg::archive
