#include "values.hpp"

#include <atomic>

keg::Value& keg_value::edit() {
  if (place_.use_count() > 1) place_ = std::make_shared<keg::Value>(*place_);
  // Another thread may have read the tree just before it freed the last other handle.
  std::atomic_thread_fence(std::memory_order_acquire);
  return *place_;
}

const char* keg_value::keep_dtype_name() const {
  const std::scoped_lock lock(naming_);
  if (std::string name = get().as_tensor().dtype().name(); name != dtype_name_) dtype_name_ = std::move(name);
  return dtype_name_.c_str();
}

namespace keg::capi {
namespace {

static_assert(static_cast<int>(Value::Kind::kNull) == KEG_NULL &&
                  static_cast<int>(Value::Kind::kRecord) == KEG_RECORD,
              "a keg_kind is its Value::Kind");

Key to_key(const keg_key& key) {
  if (key.size != 0) present(key.text, "a key's text");
  return key.text != nullptr ? Key(std::string_view(key.text, key.size)) : Key(key.number);
}

Bytes copy_of(std::span<const std::byte> given) { return {given.begin(), given.end()}; }

std::size_t count_children(const Value& value) {
  return value.kind() == Value::Kind::kMap ? value.as_map().size() : value.as_list().size();
}

std::pair<keg_key, const Value*> child_at(const Value& parent, std::size_t position) {
  if (const std::size_t count = count_children(parent); position >= count) {
    throw Error(Code::kNotFound, "there is no child " + std::to_string(position) + " in a " +
                                     std::string(to_string(parent.kind())) + " of " + std::to_string(count));
  }
  const auto number = static_cast<std::int64_t>(position);
  if (parent.kind() != Value::Kind::kMap) return {keg_index(number), &parent.as_list()[position]};
  const auto& [key, child] = *parent.as_map().begin().at[number];
  return {key.is_int() ? keg_index(key.number()) : keg_key{key.text().c_str(), key.text().size(), 0}, &child};
}

}  // namespace

Path to_path(const keg_key* path, std::size_t depth) {
  Path keys;
  for (const keg_key& key : array(path, depth, "path")) keys.push_back(to_key(key));
  return keys;
}

Value to_lists(const Unmatched& unmatched) {
  const auto names = [](const std::vector<Path>& paths) {
    List joined;
    for (const Path& path : paths) joined.emplace_back(to_string(path));
    return joined;
  };
  return Map{{"missing", names(unmatched.missing)}, {"unused", names(unmatched.unused)}};
}

}  // namespace keg::capi

using namespace keg;
using namespace keg::capi;

keg_status keg_new(keg_kind kind, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&]() -> Value {
    if (kind == KEG_NULL) return {};
    if (kind == KEG_LIST) return List();
    if (kind == KEG_TUPLE) return Value::tuple({});
    if (kind == KEG_MAP) return Map();
    throw Misuse{"kind must be KEG_NULL, KEG_LIST, KEG_TUPLE or KEG_MAP"};
  });
}

keg_status keg_new_bool(bool value, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] { return value; });
}

keg_status keg_new_int(int64_t value, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] { return value; });
}

keg_status keg_new_big_int(const void* data, size_t size, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] { return Value::big_int(copy_of(bytes(data, size, "data"))); });
}

keg_status keg_new_float(double value, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] { return value; });
}

keg_status keg_new_string(const char* text, size_t size, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] { return std::string_view(array(text, size, "text").data(), size); });
}

keg_status keg_new_bytes(const void* data, size_t size, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] { return copy_of(bytes(data, size, "data")); });
}

keg_status keg_new_record(const char* type, const keg_value* contents, keg_value** out, keg_error** error) {
  return giving_value(out, error,
                      [&] { return Record{present(type, "type"), value_of(contents, "contents")}; });
}

keg_status keg_set(keg_value* map, keg_key key, const keg_value* child, keg_error** error) {
  return guarded(error, [&] {
    Value copy = value_of(child, "child");  // First, since it may be the map itself.
    checked(map, "map").edit().as_map()[to_key(key)] = std::move(copy);
  });
}

keg_status keg_append(keg_value* list, const keg_value* child, keg_error** error) {
  return guarded(error, [&] {
    Value copy = value_of(child, "child");
    checked(list, "list").edit().as_list().push_back(std::move(copy));
  });
}

keg_status keg_kind_of(const keg_value* value, keg_kind* out, keg_error** error) {
  return giving(out, error, [&] { return static_cast<keg_kind>(value_of(value, "value").kind()); });
}

keg_status keg_get_bool(const keg_value* value, bool* out, keg_error** error) {
  return giving(out, error, [&] { return value_of(value, "value").as_bool(); });
}

keg_status keg_get_int(const keg_value* value, int64_t* out, keg_error** error) {
  return giving(out, error, [&] { return value_of(value, "value").as_int(); });
}

keg_status keg_get_big_int(const keg_value* value, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] { return value_of(value, "value").as_big_int(); });
}

keg_status keg_get_float(const keg_value* value, double* out, keg_error** error) {
  return giving(out, error, [&] { return value_of(value, "value").as_float(); });
}

keg_status keg_get_string(const keg_value* value, const char** text, size_t* size, keg_error** error) {
  return guarded(error, [&] {
    const std::string& found = value_of(value, "value").as_string();
    *present(text, "text") = found.c_str();
    offer(size, found.size());
  });
}

keg_status keg_get_bytes(const keg_value* value, const void** data, size_t* size, keg_error** error) {
  return guarded(error, [&] {
    const Bytes& found = value_of(value, "value").as_bytes();
    *present(data, "data") = found.data();
    *present(size, "size") = found.size();
  });
}

keg_status keg_get_record(const keg_value* value, const char** type, keg_value** contents,
                          keg_error** error) {
  offer(contents, nullptr);
  return guarded(error, [&] {
    const Record& record = value_of(value, "value").as_record();
    offer(type, record.type.c_str());
    if (contents != nullptr) *contents = new keg_value(*value, record.value);
  });
}

keg_status keg_count(const keg_value* value, size_t* out, keg_error** error) {
  return giving(out, error, [&] { return count_children(value_of(value, "value")); });
}

keg_status keg_child(const keg_value* value, size_t position, keg_key* key, keg_value** out,
                     keg_error** error) {
  return giving(out, error, [&] {
    const auto [found, child] = child_at(value_of(value, "value"), position);
    offer(key, found);
    return new keg_value(*value, *child);
  });
}

keg_status keg_at(const keg_value* value, const keg_key* path, size_t depth, keg_value** out,
                  keg_error** error) {
  return giving(out, error, [&] {
    const Value& found = value_of(value, "value").at(to_path(path, depth));
    return new keg_value(*value, found);
  });
}

keg_status keg_equal(const keg_value* a, const keg_value* b, bool* out, keg_error** error) {
  return giving(out, error, [&] { return value_of(a, "a") == value_of(b, "b"); });
}
