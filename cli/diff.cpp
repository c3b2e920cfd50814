#include <algorithm>
#include <unordered_map>

#include "cli/commands.hpp"
#include "cli/difference.hpp"
#include "cli/elements.hpp"
#include "cli/inputs.hpp"
#include "cli/json.hpp"
#include "cli/names.hpp"
#include "cli/terminal.hpp"
#include "cli/values.hpp"

namespace keg::cli {
namespace {

// What one name holds in the two files. Either side may be missing.
struct Match {
  const Item* a = nullptr;
  const Item* b = nullptr;
  std::optional<Difference> elements{};  // For comparable tensors.
  std::string_view change{};             // Empty if they are equal.

  [[nodiscard]] const Item& item() const { return a != nullptr ? *a : *b; }
  [[nodiscard]] bool is_of_tensors() const { return a && b && a->tensor() && b->tensor(); }
};

// Pairs items by path, and those that are left by joined name, which is how a flat format spells a path.
std::vector<Match> pair_up(const std::vector<Item>& a, const std::vector<Item>& b) {
  std::vector<Match> matches;
  matches.reserve(a.size());
  for (const Item& item : a) matches.push_back({.a = &item});
  std::vector<const Item*> left_over;
  left_over.reserve(b.size());
  for (const Item& item : b) left_over.push_back(&item);

  using Spelling = std::string (*)(const Path&);
  for (const Spelling spell : std::initializer_list<Spelling>{exact_name, to_string}) {
    std::unordered_map<std::string, Match*> unpaired;
    for (Match& match : matches) {
      if (match.b == nullptr) unpaired.emplace(spell(match.a->path), &match);
    }
    std::erase_if(left_over, [&](const Item* item) {
      auto found = unpaired.extract(spell(item->path));
      if (found) found.mapped()->b = item;
      return !found.empty();
    });
  }
  for (const Item* item : left_over) matches.push_back({.b = item});
  return matches;
}

std::string_view change_in(const Match& match, bool ignore_metadata) {
  if (match.b == nullptr) return "only_in_a";
  if (match.a == nullptr) return "only_in_b";
  const Tensor* a = match.a->tensor();
  const Tensor* b = match.b->tensor();
  if (a == nullptr && b == nullptr) return *match.a->value == *match.b->value ? "" : "value";
  if (a == nullptr || b == nullptr) return "value";
  if (a->shape() != b->shape()) return "shape";
  if (!a->has_dtype_of(*b)) return "dtype";
  if (match.elements->differing != 0) return "elements";
  return ignore_metadata || a->attributes().metadata == b->attributes().metadata ? "" : "metadata";
}

// Leaves only the matches that differ.
void keep_changes(std::vector<Match>& matches, const Request& request) {
  std::vector<std::pair<Tensor, Tensor>> pairs;
  std::vector<Match*> compared;
  for (Match& match : matches) {
    if (!match.is_of_tensors() || !are_comparable(*match.a->tensor(), *match.b->tensor())) continue;
    pairs.emplace_back(*match.a->tensor(), *match.b->tensor());
    compared.push_back(&match);
  }
  const std::vector<Difference> differences = compare(pairs, request.threads);
  for (std::size_t i = 0; i < compared.size(); ++i) compared[i]->elements = differences[i];
  for (Match& match : matches) match.change = change_in(match, request.ignore_metadata);
  std::erase_if(matches, [](const Match& match) { return match.change.empty(); });
}

std::vector<Item> metadata_items(const Archive& archive, const Request& request) {
  return request.ignore_metadata || archive.metadata().is_null() ? std::vector<Item>()
                                                                 : items_of(archive.metadata());
}

bool counts_blocks(const Tensor& tensor) { return tensor.dtype().family() == DType::Family::kQuantised; }

std::uint64_t units_of(const Tensor& tensor) {
  return tensor.element_count() / (counts_blocks(tensor) ? tensor.dtype().block_elements() : 1);
}

// Over all the elements that have a distance, equal ones included.
double mean_distance(const Difference& difference, const Tensor& tensor) {
  const std::uint64_t count = tensor.element_count() - difference.not_finite;
  return count == 0 ? 0 : static_cast<double>(difference.total_distance / count);
}

// Long values are cut short, so this says where they part.
std::string value_change_text(const Value& a, const Value& b) {
  using Kind = Value::Kind;
  const Value& x = content(a);
  const Value& y = content(b);
  std::string before = value_text(a, 40);
  std::string after = value_text(b, 40);
  if (type_text(a) != type_text(b)) {
    before = fmt::format("{} ({})", before, type_text(a));
    after = fmt::format("{} ({})", after, type_text(b));
  }
  std::string text = before + " -> " + after;
  const auto parting = [](const auto& left, const auto& right) -> std::size_t {
    return std::ranges::mismatch(left, right).in1 - left.begin();
  };
  if (before != after || x.kind() != y.kind()) return text;
  if (x.kind() == Kind::kString)
    return fmt::format("{}, from byte {}", text, parting(x.as_string(), y.as_string()));
  if (x.kind() == Kind::kBytes)
    return fmt::format("{}, from byte {}", text, parting(x.as_bytes(), y.as_bytes()));
  if (x.kind() != Kind::kList && x.kind() != Kind::kTuple) return text;
  const std::size_t at = parting(x.as_list(), y.as_list());
  if (at >= std::min(x.as_list().size(), y.as_list().size())) return text;
  return fmt::format("item {}: {}", at, value_change_text(x.as_list()[at], y.as_list()[at]));
}

std::vector<std::string> row_of(const Match& match) {
  const std::string& name = match.item().name;
  if (match.a == nullptr || match.b == nullptr) {
    return {name, fmt::format("only in {}: {}", match.a != nullptr ? 'A' : 'B',
                              value_text(*match.item().value, 40))};
  }
  if (!match.is_of_tensors()) return {name, value_change_text(*match.a->value, *match.b->value)};
  const Tensor& a = *match.a->tensor();
  const Tensor& b = *match.b->tensor();
  if (match.change == "metadata") return {name, "the tensor's metadata"};
  if (match.change == "dtype" && a.dtype() == b.dtype()) {
    return {name, printable(a.attributes().dtype_spelling + " -> " + b.attributes().dtype_spelling)};
  }
  if (!match.elements) return {name, tensor_text(a) + " -> " + tensor_text(b)};

  const Difference& difference = *match.elements;
  std::string text = a.dtype() == b.dtype() ? "" : a.dtype().name() + " -> " + b.dtype().name() + ", ";
  if (difference.differing == 0) return {name, text + "equal values"};
  text += fmt::format("{} of {} ({})", count_text(difference.differing),
                      count_text(units_of(a), counts_blocks(a) ? "block" : "element"),
                      percent_text(difference.differing, units_of(a)));
  if (difference.not_finite != 0)
    text += fmt::format(", {} by NaN or Inf", count_text(difference.not_finite));
  if (!is_numeric(a.dtype()) || difference.not_finite == difference.differing) return {name, text};
  return {name, text, fmt::format("{:.5g}", difference.max_distance),
          fmt::format("{:.5g}", mean_distance(difference, a))};
}

void print_changes(const char* title, const std::vector<Match>& changes) {
  Table table({title, "DIFFERENCE", ">MAX |A-B|", ">MEAN |A-B|"});
  for (const Match& change : changes) table.add(row_of(change));
  table.print();
}

void write_changes(Json& json, const std::vector<Match>& changes) {
  json.begin_array();
  for (const Match& match : changes) {
    json.begin_object().name_and_path(match.item().name, match.item().path).field("change", match.change);
    if (match.a != nullptr) json.field("a", *match.a->value);
    if (match.b != nullptr) json.field("b", *match.b->value);
    if (match.elements) {
      const Tensor& tensor = *match.a->tensor();
      json.field("differing", match.elements->differing).field("compared", units_of(tensor));
      if (is_numeric(tensor.dtype())) {
        json.field("not_finite", match.elements->not_finite)
            .field("max_abs", match.elements->max_distance)
            .field("mean_abs", mean_distance(*match.elements, tensor));
      }
    }
    json.end_object();
  }
  json.end_array();
}

}  // namespace

Status diff(const Request& request) {
  const ReadOptions options = read_options(request);
  const Archive a = open_input(request.file, request.format, options);
  const Archive b = open_input(request.second_file, request.second_format, options);
  const std::vector<Item> items[] = {items_of(a.tree()), items_of(b.tree()), metadata_items(a, request),
                                     metadata_items(b, request)};
  std::vector<Match> changes = pair_up(items[0], items[1]);
  std::vector<Match> metadata_changes = pair_up(items[2], items[3]);
  const std::size_t compared = changes.size();
  keep_changes(changes, request);
  keep_changes(metadata_changes, request);
  const bool equal = changes.empty() && metadata_changes.empty();

  if (request.json) {
    Json json;
    json.begin_object()
        .field("a", Location::name_of(request.file))
        .field("b", Location::name_of(request.second_file));
    json.field("equal", equal).field("compared", compared);
    write_changes(json.key("differences"), changes);
    write_changes(json.key("metadata"), metadata_changes);
    json.end_object().finish();
  } else if (equal) {
    print("{} and {} are equal ({})\n", file_text(request.file), file_text(request.second_file),
          count_text(compared, "name"));
  } else {
    const std::string names =
        fmt::format("{} of {}", count_text(changes.size()), count_text(compared, "name"));
    print("{} (A) and {} (B) differ in {}\n", file_text(request.file), file_text(request.second_file),
          changes.empty()            ? "metadata only"
          : metadata_changes.empty() ? names
                                     : names + ", and in metadata");
    print_changes("NAME", changes);
    print_changes("METADATA", metadata_changes);
  }
  return equal ? Status::kGood : Status::kDamagedOrDifferent;
}

}  // namespace keg::cli
