#include <algorithm>
#include <bit>

#include "tensorkeg/value.hpp"

// A small map is searched in order. A larger one has an open-addressed table, in which a slot is a key's hash
// above one more than its entry's position, or 0.
namespace keg {
namespace {

constexpr std::size_t kLargestUnindexed = 8;

std::uint32_t hash_of(const Key& key) {
  const std::int64_t number = key.number();
  const std::string_view bytes =
      key.is_int() ? std::string_view(reinterpret_cast<const char*>(&number), sizeof number) : key.text();
  return static_cast<std::uint32_t>(std::hash<std::string_view>{}(bytes));
}

std::uint64_t slot_of(std::uint32_t hash, std::size_t position) {
  return std::uint64_t{hash} << 32 | (position + 1);
}

}  // namespace

Map::Map() noexcept = default;
Map::Map(Map&& other) noexcept = default;
Map::~Map() = default;

Map::Map(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) (*this)[entry.key] = entry.value;
}

Map::Map(const Map& other) : slots_(other.slots_) {
  entries_.reserve(other.size());
  for (const Entry& entry : other) entries_.push_back(std::make_unique<Entry>(entry));
}

Map& Map::operator=(Map other) noexcept {
  entries_.swap(other.entries_);
  slots_.swap(other.slots_);
  return *this;
}

Entry* Map::lookup(const Key& key, std::uint32_t hash) const {
  if (slots_.empty()) {
    const auto found =
        std::find_if(entries_.begin(), entries_.end(), [&](auto& entry) { return entry->key == key; });
    return found == entries_.end() ? nullptr : found->get();
  }
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t at = hash & mask; slots_[at] != 0; at = (at + 1) & mask) {
    if (slots_[at] >> 32 != hash) continue;
    Entry* entry = entries_[static_cast<std::uint32_t>(slots_[at]) - 1].get();
    if (entry->key == key) return entry;
  }
  return nullptr;
}

void Map::place(std::uint64_t slot) {
  const std::size_t mask = slots_.size() - 1;
  std::size_t at = (slot >> 32) & mask;
  while (slots_[at] != 0) at = (at + 1) & mask;
  slots_[at] = slot;
}

void Map::reindex() {
  std::vector<std::uint64_t> old(std::bit_ceil(4 * (size() + 1)));
  old.swap(slots_);
  for (const std::uint64_t slot : old) {
    if (slot != 0) place(slot);
  }
  for (std::size_t i = 0; old.empty() && i < size(); ++i) place(slot_of(hash_of(entries_[i]->key), i));
}

std::pair<Value*, bool> Map::find_or_add(Key key) {
  if (size() >= kLargestUnindexed && 2 * size() >= slots_.size()) reindex();
  const std::uint32_t hash = slots_.empty() ? 0 : hash_of(key);
  if (Entry* found = lookup(key, hash)) return {&found->value, false};
  entries_.push_back(std::unique_ptr<Entry>(new Entry{std::move(key), {}}));
  if (!slots_.empty()) place(slot_of(hash, size() - 1));
  return {&entries_.back()->value, true};
}

Value& Map::operator[](Key key) & { return *find_or_add(std::move(key)).first; }
Value Map::operator[](Key key) && { return std::move((*this)[std::move(key)]); }

bool Map::insert(Key key, Value value) {
  const auto [place, added] = find_or_add(std::move(key));
  if (added) *place = std::move(value);
  return added;
}

bool Map::erase(const Key& key) {
  const Value* found = find(key);
  if (found == nullptr) return false;
  std::erase_if(entries_, [&](const auto& entry) { return &entry->value == found; });
  slots_.clear();
  if (size() > kLargestUnindexed) reindex();
  return true;
}

Value* Map::find(const Key& key) {
  Entry* found = lookup(key, slots_.empty() ? 0 : hash_of(key));
  return found != nullptr ? &found->value : nullptr;
}

const Value* Map::find(const Key& key) const { return const_cast<Map*>(this)->find(key); }

}  // namespace keg
