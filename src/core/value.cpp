#include "tensorkeg/value.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/text.hpp"

namespace keg {
namespace {

using Kind = Value::Kind;

std::byte sign_extension(std::byte top) { return top >= std::byte{0x80} ? std::byte{0xff} : std::byte{0}; }

Bytes shortest(Bytes bytes) {
  while (bytes.size() > 1 && bytes.back() == sign_extension(bytes[bytes.size() - 2])) bytes.pop_back();
  return bytes;
}

Bytes bytes_of(std::uint64_t bits) {
  Bytes bytes(sizeof bits);
  std::memcpy(bytes.data(), &bits, sizeof bits);
  return bytes;
}

const Value* child(const Value& parent, const Key& key) {
  switch (parent.kind()) {
    case Kind::kMap:
      return parent.as_map().find(key);
    case Kind::kList:
    case Kind::kTuple: {
      const List& items = parent.as_list();
      const auto position = static_cast<std::uint64_t>(key.number());
      return key.is_int() && position < items.size() ? &items[position] : nullptr;
    }
    case Kind::kRecord:
      return child(parent.as_record().value, key);
    default:
      return nullptr;
  }
}

void visit_leaves(const Value& value, Path& path,
                  const std::function<void(const Path&, const Value&)>& visit) {
  const auto descend = [&](const Key& key, const Value& item) {
    path.push_back(key);
    visit_leaves(item, path, visit);
    path.pop_back();
  };
  const Kind kind = value.kind();
  if (kind == Kind::kRecord) {
    visit_leaves(value.as_record().value, path, visit);
  } else if (kind == Kind::kMap && !value.as_map().empty()) {
    for (const auto& [key, item] : value.as_map()) descend(key, item);
  } else if ((kind == Kind::kList || kind == Kind::kTuple) && !value.as_list().empty()) {
    for (std::size_t i = 0; i < value.as_list().size(); ++i) descend(i, value.as_list()[i]);
  } else {
    visit(path, value);
  }
}

}  // namespace

Value::Value() noexcept = default;
Value::Value(std::nullptr_t) noexcept {}
Value::Value(double number) noexcept : data_(number) {}
Value::Value(std::string text) noexcept : data_(std::move(text)) {}
Value::Value(std::string_view text) : data_(std::string(text)) {}
Value::Value(const char* text) : data_(std::string(text)) {}
Value::Value(Bytes bytes) noexcept : data_(std::move(bytes)) {}
Value::Value(Tensor tensor) noexcept : data_(std::move(tensor)) {}
Value::Value(List items) noexcept : data_(std::in_place_type<List>, std::move(items)) {}
Value::Value(Map entries) noexcept : data_(std::in_place_type<Map>, std::move(entries)) {}
Value::Value(Record record) : data_(std::make_unique<Record>(std::move(record))) {}
Value::Value(Value&& other) noexcept = default;
Value::~Value() = default;

Value::Value(const Value& other)
    : data_(std::visit(
          []<class T>(const T& held) {
            if constexpr (std::is_same_v<T, std::unique_ptr<Record>>) {
              return Data(std::make_unique<Record>(*held));
            } else {
              return Data(std::in_place_type<T>, held);
            }
          },
          other.data_)) {}

Value& Value::operator=(Value other) noexcept {
  data_ = std::move(other.data_);
  return *this;
}

Value Value::tuple(List items) {
  Value value;
  value.data_ = Tuple{std::move(items)};
  return value;
}

Value Value::big_int(Bytes bytes) {
  bytes = shortest(std::move(bytes));
  Value value;
  if (std::int64_t small = 0; bytes.size() <= sizeof small) {
    bytes.resize(sizeof small, bytes.empty() ? std::byte{0} : sign_extension(bytes.back()));
    std::memcpy(&small, bytes.data(), sizeof small);
    value.data_ = small;
  } else {
    value.data_ = BigInt{std::move(bytes)};
  }
  return value;
}

void Value::set_bool(bool value) noexcept { data_ = value; }

void Value::set_int(std::uint64_t bits, bool is_signed) {
  if (is_signed || bits >> 63 == 0) {
    data_ = static_cast<std::int64_t>(bits);
  } else {
    data_.emplace<BigInt>(bytes_of(bits)).bytes.push_back(std::byte{0});
  }
}

Kind Value::kind() const noexcept { return is_big_int() ? Kind::kInt : static_cast<Kind>(data_.index()); }
bool Value::is_big_int() const noexcept { return std::holds_alternative<BigInt>(data_); }

template <class T>
const T& Value::get(Kind wanted) const {
  if (const T* held = std::get_if<T>(&data_)) return *held;
  if (wanted == kind()) fail(Code::kMismatch, "the integer does not fit in 64 bits: use as_big_int");
  fail(Code::kMismatch, "expected a value of kind {}, found {}", to_string(wanted), to_string(kind()));
}

bool Value::as_bool() const { return get<bool>(Kind::kBool); }
std::int64_t Value::as_int() const { return get<std::int64_t>(Kind::kInt); }
double Value::as_float() const { return get<double>(Kind::kFloat); }
const std::string& Value::as_string() const& { return get<std::string>(Kind::kString); }
const Bytes& Value::as_bytes() const& { return get<Bytes>(Kind::kBytes); }
const Tensor& Value::as_tensor() const& { return get<Tensor>(Kind::kTensor); }
const Map& Value::as_map() const& { return get<Map>(Kind::kMap); }
const Record& Value::as_record() const& { return *get<std::unique_ptr<Record>>(Kind::kRecord); }
List& Value::as_list() & { return const_cast<List&>(std::as_const(*this).as_list()); }
Map& Value::as_map() & { return const_cast<Map&>(std::as_const(*this).as_map()); }
Record& Value::as_record() & { return const_cast<Record&>(std::as_const(*this).as_record()); }

const List& Value::as_list() const& {
  return kind() == Kind::kTuple ? get<Tuple>(Kind::kTuple).items : get<List>(Kind::kList);
}

template <class T>
static T moved_from(const T& part_of_temporary) {
  return std::move(const_cast<T&>(part_of_temporary));
}

std::string Value::as_string() && { return moved_from(as_string()); }
Bytes Value::as_bytes() && { return moved_from(as_bytes()); }
Tensor Value::as_tensor() && { return as_tensor(); }
List Value::as_list() && { return moved_from(as_list()); }
Map Value::as_map() && { return moved_from(as_map()); }
Record Value::as_record() && { return moved_from(as_record()); }
Value Value::operator[](Key key) && { return moved_from((*this)[std::move(key)]); }
Value Value::at(const Path& path) && { return moved_from(at(path)); }

Bytes Value::as_big_int() const {
  return is_big_int() ? get<BigInt>(Kind::kInt).bytes : shortest(bytes_of(as_int()));
}

Value& Value::operator[](Key key) & {
  if (is_null()) data_.emplace<Map>();
  if (kind() == Kind::kMap) return as_map()[std::move(key)];
  if (kind() == Kind::kRecord) return as_record().value[std::move(key)];
  return const_cast<Value&>(std::as_const(*this)[key]);
}

const Value& Value::operator[](const Key& key) const& { return at(key); }

const Value* Value::find(const Path& path) const {
  const Value* value = this;
  for (auto key = path.begin(); value != nullptr && key != path.end(); ++key) value = child(*value, *key);
  return value;
}

const Value& Value::at(const Path& path) const& {
  if (const Value* found = find(path)) return *found;
  fail(Code::kNotFound, "the {} has nothing at {}", to_string(kind()), describe(path));
}

// The pragma in the header does not reach a friend.
[[gnu::visibility("default")]] bool operator==(const Value& a, const Value& b) {
  if (a.data_.index() != b.data_.index()) return false;
  switch (a.kind()) {
    case Kind::kNull:
      return true;
    case Kind::kBool:
      return a.as_bool() == b.as_bool();
    case Kind::kInt:
      return a.is_big_int() ? a.as_big_int() == b.as_big_int() : a.as_int() == b.as_int();
    case Kind::kFloat:
      return std::bit_cast<std::uint64_t>(a.as_float()) == std::bit_cast<std::uint64_t>(b.as_float());
    case Kind::kString:
      return a.as_string() == b.as_string();
    case Kind::kBytes:
      return a.as_bytes() == b.as_bytes();
    case Kind::kTensor:
      return a.as_tensor() == b.as_tensor();
    case Kind::kList:
    case Kind::kTuple:
      return a.as_list() == b.as_list();
    case Kind::kMap:
      return std::ranges::equal(a.as_map(), b.as_map(), [](const Entry& x, const Entry& y) {
        return x.key == y.key && x.value == y.value;
      });
    case Kind::kRecord:
      return a.as_record().type == b.as_record().type && a.as_record().value == b.as_record().value &&
             a.as_record().extra == b.as_record().extra;
  }
  return false;
}

std::string_view to_string(Kind kind) {
  constexpr std::string_view kNames[] = {"null",   "bool", "integer", "float", "string", "bytes",
                                         "tensor", "list", "tuple",   "map",   "record"};
  return kNames[static_cast<int>(kind)];
}

void for_each_leaf(const Value& root, const std::function<void(const Path&, const Value&)>& visit) {
  Path path;
  visit_leaves(root, path, visit);
}

}  // namespace keg
