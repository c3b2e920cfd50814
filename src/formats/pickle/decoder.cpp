#include "formats/pickle/decoder.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/utf8.hpp"

namespace keg::formats::pickle {
namespace {

// A tree that grows past either has its whole pickle measured before it goes on. Smaller ones are spared the
// time.
constexpr std::uint64_t kManyValues = 1 << 20;
constexpr std::uint64_t kManyBytes = 64 << 20;

// Paths are for messages, and are cut so that a long key costs no more for being above many values.
constexpr std::size_t kLongestPath = 1024;

bool has_string(Item item) { return item.kind >= Item::kBigInt && item.kind <= Item::kGlobal; }

bool has_long_string(Item item) { return has_string(item) && Size{.bytes = item.string->size()}.is_large(); }

Item as_item(Item::Kind kind, const std::vector<Item>& list) {
  return {.kind = kind, .list = const_cast<std::vector<Item>*>(&list)};
}

bool is_key(Item item) { return item.is_text() || item.kind == Item::kInt; }

bool is_empty(Item item) {
  return item.kind == Item::kNone ||
         ((item.kind == Item::kDict || item.kind == Item::kTuple) && item.list->empty());
}

bool is_sequence_or_none(Item item) {
  return item.kind == Item::kList || item.kind == Item::kTuple || item.kind == Item::kNone;
}

bool holds_tensor(const Value& value) {
  bool found = false;
  for_each_tensor(value, [&](const Tensor&) { found = true; });
  return found;
}

// What is large in an instance is not copied.
Size as_held(Size size, bool is_in_instance) { return is_in_instance && size.is_large() ? Size() : size; }

// The records that stand for Python's own types. Any other call of one must not pass for its value.
bool is_decoded_type(std::string_view type) {
  constexpr std::string_view kTypes[] = {"collections.OrderedDict",
                                         "collections.Counter",
                                         "collections.defaultdict",
                                         "collections.deque",
                                         "dict",
                                         "set",
                                         "frozenset",
                                         "bytearray"};
  return std::ranges::count(kTypes, type) != 0;
}

Bytes to_bytes(std::string_view text) { return {as_bytes(text).begin(), as_bytes(text).end()}; }

}  // namespace

Value Decoder::decode(const Graph& graph, std::string name) {
  path_ = std::move(name);
  repeats_.allow_for(graph.opcodes());
  Sizes sizes;
  least_size(graph.root(), 0, sizes);
  unmeasured_root_ = graph.root();
  Value tree = inside(graph.root());
  // Records add levels and values that were not counted on the way.
  TreeLimits(limits_, file_.name()).add_tree(tree);
  return tree;
}

// A bound from below on what an item expands to, in time linear in the pickle. It refuses a pickle that
// multiplies shared lists before any is copied.
Size Decoder::least_size(Item item, std::uint64_t depth, Sizes& known) {
  if (item.kind < Item::kList || item.kind == Item::kPersistent) {
    return {.bytes = has_string(item) ? item.string->size() : 0};
  }
  const Object* object = item.kind == Item::kObject ? item.object : nullptr;
  if (object != nullptr && object->appended.empty() && object->pairs.empty() &&
      object->state.kind != Item::kDict) {
    return {};
  }
  tally_.check_depth(depth);
  const auto [place, is_new] = known.try_emplace(address(item));
  Size& result = place->second;
  if (!is_new) return result;

  Size size;
  const auto add = [&](std::span<const Item> items, std::size_t step) {
    for (std::size_t i = step - 1; i < items.size(); i += step) {
      const Size part = as_held(least_size(items[i], depth + 1, known), is_instance(item));
      size.values += part.values;
      size.bytes += part.bytes;
      if (size.values > limits_.max_entries) count_values(size.values);
      if (size.bytes > limits_.max_header_bytes) count_bytes(size.bytes);
    }
  };
  if (object == nullptr) {
    add(*item.list, item.kind == Item::kDict ? 2 : 1);
  } else {
    add(object->appended, 1);
    add(object->pairs, 2);
    if (object->state.kind == Item::kDict) add(*object->state.list, 2);
  }
  return result = size;
}

// What an item would take if nothing in it were shared, with the arguments of calls. Not all of those reach
// the tree, so only a size far past the limits is refused.
Size Decoder::unshared_size(Item item, std::uint64_t depth, Sizes& known) {
  constexpr std::uint64_t kSlack = 16;
  if (item.kind < Item::kList) return {.bytes = has_string(item) ? item.string->size() : 0};
  if (depth / 4 > limits_.max_depth) return {};
  const auto [place, is_new] = known.try_emplace(address(item));
  Size& result = place->second;
  if (!is_new) return result;

  Size size;
  const auto add = [&](std::span<const Item> items) {
    for (const Item& part : items) {
      const auto [values, bytes] = as_held(unshared_size(part, depth + 1, known), is_instance(item));
      size.values += values;
      size.bytes += bytes;
      if (size.values / kSlack > std::max(limits_.max_entries, kManyValues)) count_values(size.values);
      if (size.bytes / kSlack > std::max(limits_.max_header_bytes, kManyBytes)) count_bytes(size.bytes);
    }
  };
  if (item.kind < Item::kObject) {
    add(*item.list);
  } else {
    const Object& object = *item.object;
    add(std::array{object.callable, object.args, object.keywords});
    add(is_instance(item) ? *object.state.list : std::span(&object.state, 1));
    add(object.appended);
    add(object.pairs);
  }
  return result = size;
}

void Decoder::count_bytes(std::uint64_t size) {
  if (!fits(bytes_, size, limits_.max_header_bytes)) {
    file_.fail(Code::kLimit, "the pickle expands to more than {} bytes (the limit max_header_bytes)",
               limits_.max_header_bytes);
  }
  bytes_ += size;
}

std::string Decoder::copy(std::string_view text) {
  count_bytes(text.size());
  return std::string(text);
}

void Decoder::fail(Code code, std::string_view problem) const {
  file_.fail(code, "{}: {}", path_.empty() ? "the root" : quote(path_), problem);
}

Value Decoder::child(std::string_view key, Item item) {
  const std::size_t length = path_.size();
  if (length < kLongestPath)
    path_.append(length == 0 ? "" : ".").append(key.substr(0, kLongestPath - length));
  Value value = visit(item, key);
  path_.resize(length);
  return value;
}

Value Decoder::inside(Item item) { return visit(item, {}); }

Value Decoder::visit(Item item, std::string_view key) {
  count_values(1);
  if ((++values_ > kManyValues || bytes_ > kManyBytes) && unmeasured_root_.kind != Item::kNone) {
    Sizes sizes;
    unshared_size(std::exchange(unmeasured_root_, {}), 0, sizes);
  }
  const bool is_container = item.kind >= Item::kList && item.kind != Item::kPersistent;
  if (!is_container && !has_long_string(item)) return contents(item);
  if (const auto mention = repeats_.enter(item, key, path_, {values_, bytes_}))
    return Record{std::string(mention->type), copy(mention->path)};
  tally_.check_depth(repeats_.depth() - 1);
  Value value = contents(item);
  count_bytes(repeats_.leave(path_, {values_, bytes_}, unwrap(value).is_tensor()));
  return value;
}

Value Decoder::contents(Item item) {
  switch (item.kind) {
    case Item::kNone:
      return {};
    case Item::kBool:
      return item.number != 0;
    case Item::kInt:
      return item.number;
    case Item::kFloat:
      return item.real;
    case Item::kBigInt:
      return Value::big_int(to_bytes(copy(*item.string)));
    case Item::kText:
      return copy(*item.string);
    case Item::kOldText:
      return is_utf8(*item.string) ? Value(copy(*item.string)) : Value(bytes(item));
    case Item::kBytes:
      return bytes(item);
    case Item::kByteArray:
      return Record{"bytearray", bytes(item)};
    case Item::kGlobal:
      return global(copy(*item.string));
    case Item::kPersistent:
      return persistent(item.object->args);
    case Item::kList:
      return list(*item.list);
    case Item::kTuple:
      return Value::tuple(list(*item.list));
    case Item::kSet:
      return Record{"set", list(*item.list)};
    case Item::kFrozenSet:
      return Record{"frozenset", list(*item.list)};
    case Item::kDict:
      return dict(*item.list);
    default:
      return object(*item.object);
  }
}

List Decoder::list(std::span<const Item> items) {
  List values;
  values.reserve(items.size());
  for (const Item& item : items) {
    values.push_back(item.kind < Item::kList && !has_long_string(item)
                         ? inside(item)
                         : child(std::to_string(values.size()), item));
  }
  return values;
}

Value Decoder::dict(std::span<const Item> pairs) {
  bool is_map = true;
  for (std::size_t i = 0; i < pairs.size(); i += 2) is_map = is_map && is_key(pairs[i]);
  if (!is_map) {
    List items;
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      List pair;
      pair.push_back(child(fmt::format("{}.0", i / 2), pairs[i]));
      pair.push_back(child(fmt::format("{}.1", i / 2), pairs[i + 1]));
      items.push_back(Value::tuple(std::move(pair)));
    }
    return Record{"dict", std::move(items)};
  }
  Map map;
  for (std::size_t i = 0; i < pairs.size(); i += 2) {
    const Item key = pairs[i];
    if (key.is_text()) {
      map[copy(key.text())] = child(key.text(), pairs[i + 1]);
    } else {
      map[key.number] = child(std::to_string(key.number), pairs[i + 1]);
    }
  }
  return map;
}

bool Decoder::is_bytes(Item item) {
  if (item.kind == Item::kBytes || item.kind == Item::kByteArray || item.kind == Item::kOldText) return true;
  // Protocol 2 has no opcode for bytes.
  const Item encoded = item.arguments_of("_codecs.encode");
  const Item empty = item.arguments_of("bytes");
  return (encoded[0].kind == Item::kText && encoded[1].text() == "latin1") ||
         (empty.kind == Item::kTuple && empty.list->empty());
}

Bytes Decoder::bytes(Item item) {
  if (item.kind != Item::kObject) {
    count_bytes(item.string->size());
    return to_bytes(*item.string);
  }
  const std::string_view text = item.object->args[0].text();
  count_bytes(text.size());
  Bytes bytes(text.size());
  const std::optional<std::size_t> size = utf8_to_latin1(text, bytes);
  if (!size) fail(Code::kCorrupt, "its bytes are not Latin-1 text");
  bytes.resize(*size);
  return bytes;
}

Value Decoder::with_attributes(std::string type, Value contents, Item attributes) {
  if (is_empty(attributes)) return Record{std::move(type), std::move(contents)};
  Value state = child("state", attributes);
  if (!holds_tensor(state)) return Record{std::move(type), std::move(contents), std::move(state)};
  Map both;
  both.insert("object", Record{std::move(type), std::move(contents)});
  both.insert("state", std::move(state));
  return Record{"pickle.WithState", std::move(both)};
}

Value Decoder::ordered_dict(const Object& object) {
  if (object.args[0].items().empty()) return dict(object.pairs);
  // Python 2 gave the items as a list of pairs.
  std::vector<Item> pairs;
  for (const Item& pair : object.args[0].items()) pairs.insert(pairs.end(), {pair[0], pair[1]});
  pairs.insert(pairs.end(), object.pairs.begin(), object.pairs.end());
  return dict(pairs);
}

std::optional<Value> Decoder::known(std::string_view type, const Object& object) {
  const Item args = object.args;
  const std::size_t count = args.items().size();
  const auto name = [&] { return std::string(type); };
  if (!is_empty(object.keywords)) return {};
  if (type == "collections.OrderedDict" && (count == 0 || args[0].kind == Item::kList)) {
    return with_attributes(name(), ordered_dict(object), object.state);
  }
  if (object.state.kind != Item::kNone) return {};
  if (type == "collections.defaultdict" && count <= 1) {
    if (args[0].kind == Item::kObject) return with_attributes(name(), dict(object.pairs), args[0]);
    return Record{name(), dict(object.pairs),
                  args[0].kind == Item::kGlobal ? copy(args[0].global()) : Value()};
  }
  if (!object.pairs.empty()) return {};
  if (type == "collections.deque" && args[1].kind <= Item::kInt && is_sequence_or_none(args[0]) &&
      (object.appended.empty() || args[0].items().empty())) {
    return Record{name(), list(object.appended.empty() ? args[0].items() : object.appended), inside(args[1])};
  }
  if (!object.appended.empty()) return {};
  if (type == "collections.Counter" && count == 0) return Record{name(), Map()};
  if (type == "collections.Counter" && args[0].kind == Item::kDict)
    return Record{name(), dict(*args[0].list)};
  if ((type == "set" || type == "frozenset") && is_sequence_or_none(args[0]))
    return Record{name(), list(args[0].items())};
  if (type == "bytearray") {
    if (args.list->empty()) return Record{name(), Bytes()};
    if (is_bytes(args[0])) return Record{name(), bytes(args[0])};
  }
  if (const Item item{.kind = Item::kObject, .object = const_cast<Object*>(&object)}; is_bytes(item)) {
    return bytes(item);
  }
  return {};
}

Value Decoder::object(const Object& object) {
  std::string_view type = object.callable.global();
  Item args = object.args;
  // Protocols 0 and 1 make each instance through this function.
  if (type == "copyreg._reconstructor" && args[0].kind == Item::kGlobal) {
    type = args[0].global();
    args = args[2];
  } else if (std::optional<Value> value = known(type, object)) {
    return std::move(*value);
  }

  const bool has_args = !is_empty(args);
  const bool has_keywords = !is_empty(object.keywords);
  const bool has_items = !object.pairs.empty();
  const bool has_elements = !object.appended.empty();
  const bool has_state = !is_empty(object.state);
  const bool is_odd_namespace =
      type == "argparse.Namespace" && (has_args || has_keywords || has_items || has_elements);
  const bool has_callable = type.empty() || is_decoded_type(type) || is_odd_namespace;
  std::string name = copy(has_callable ? "pickle.Call" : type);
  if (!has_callable && !has_keywords && has_args + has_items + has_elements + has_state == 1) {
    if (has_items) return Record{std::move(name), dict(object.pairs)};
    if (has_elements) return Record{std::move(name), list(object.appended)};
    return Record{std::move(name), inside(has_args ? args : object.state)};
  }
  Map parts;
  if (has_callable)
    parts.insert("callable", type.empty() ? child("callable", object.callable) : global(copy(type)));
  if (has_args) parts.insert("args", child("args", args));
  if (has_keywords) parts.insert("keywords", child("keywords", object.keywords));
  if (has_items) parts.insert("items", child("items", as_item(Item::kDict, object.pairs)));
  if (has_elements) parts.insert("elements", child("elements", as_item(Item::kList, object.appended)));
  if (has_state) parts.insert("state", child("state", object.state));
  return Record{std::move(name), std::move(parts)};
}

Value Decoder::global(std::string_view name) { return Record{"pickle.Global", name}; }

Value Decoder::persistent(Item /*id*/) {
  fail(Code::kUnsupported, "it refers to something outside the pickle");
}

}  // namespace keg::formats::pickle
