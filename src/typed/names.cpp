#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"
#include "tensorkeg/serial/taking.hpp"

// Finding stored names among those of a type.

namespace keg::serial {
namespace {

// The size of `table.names` if there is none.
std::size_t position_in(const NameTable& table, std::string_view name) {
  if (name.empty()) return table.names.size();
  if (const auto old = std::ranges::find(table.renamed, name, &Renamed::from); old != table.renamed.end())
    name = old->to;
  return std::ranges::find(table.names, name) - table.names.begin();
}

}  // namespace

void Taking::find_fields(const Map& map, const NameTable& table, std::span<const Entry*> found) {
  const auto refuse = [&](const Key& key, const std::string& cause) {
    path.push_back(key);
    mismatch(cause);
  };
  const auto note = [&](std::vector<Path>& list, const Key& key) { list.emplace_back(path).push_back(key); };
  std::size_t next = 0;
  for (const Entry& entry : map) {
    const std::string& name = entry.key.text();
    const std::size_t index =
        next < found.size() && table.names[next] == name ? next : position_in(table, name);
    if (index < found.size()) {
      if (found[index] != nullptr)
        refuse(entry.key, fmt::format("the field is also stored as {}", quote(found[index]->key.text())));
      found[index] = &entry;
      next = index + 1;
    } else if (name != kVersionKey && count_of(table.retired, name) == 0) {
      if (options_.strict) refuse(entry.key, "the struct has no such field. Retire it, or turn `strict` off");
      if (unmatched_ != nullptr) note(unmatched_->unused, entry.key);
    }
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] != nullptr) continue;
    if (count_of(table.required, table.names[i]) != 0)
      refuse(table.names[i], "the field is required, and missing");
    if (unmatched_ != nullptr) note(unmatched_->missing, table.names[i]);
  }
}

std::size_t Taking::find_name(const std::string& name, const NameTable& table, const char* what) {
  const std::size_t index = position_in(table, name);
  if (index < table.names.size()) return index;
  constexpr std::size_t kMostListed = 12;
  std::string known;
  for (const std::string_view other : table.names.first(std::min(table.names.size(), kMostListed))) {
    if (!other.empty()) known += fmt::format("{}{}", known.empty() ? ". It has " : ", ", other);
  }
  mismatch(fmt::format("the type has no {} {}{}{}", what, quote(name), known,
                       table.names.size() > kMostListed ? " and more" : ""));
}

std::uint32_t Taking::stored_version(const Map& map, std::uint32_t oldest, std::uint32_t newest) {
  const Value* stored = map.find(kVersionKey);
  if (stored != nullptr && (stored->kind() != Value::Kind::kInt || stored->is_big_int()))
    mismatch(fmt::format("{} is not a version number", quote(kVersionKey)));
  const std::int64_t version = stored == nullptr ? 1 : stored->as_int();
  if (version > newest)
    mismatch(fmt::format("expected a struct of version {} at most, found version {}", newest, version));
  if (version < oldest)
    mismatch(
        fmt::format("the struct has version {}, and the oldest that can be read is {}", version, oldest));
  return static_cast<std::uint32_t>(version);
}

}  // namespace keg::serial
