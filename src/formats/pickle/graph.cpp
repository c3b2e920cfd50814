#include "formats/pickle/graph.hpp"

#include <bit>
#include <charconv>

#include "core/cancel.hpp"
#include "core/tensor.hpp"
#include "formats/pickle/opcodes.hpp"

namespace keg::formats::pickle {
namespace {

constexpr std::string_view kWhat = "the pickle";

// Protocols up to 2 spell some modules as Python 2 did, and NumPy 2 moved its core.
std::string dotted_name(std::string_view module, std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kMoved[] = {
      {"__builtin__", "builtins"},
      {"copy_reg", "copyreg"},
      {"numpy.core.multiarray", "numpy._core.multiarray"},
      {"numpy.core.numeric", "numpy._core.numeric"},
      {"torch.tensor", "torch._tensor"},
      {"dill.dill", "dill._dill"}};
  if (module == "__builtin__")
    name = name == "xrange" ? "range" : name == "long" ? "int" : name == "unicode" ? "str" : name;
  for (const auto& [from, to] : kMoved) {
    if (module == from) module = to;
  }
  return module == "builtins" ? std::string(name) : std::string(module).append(".").append(name);
}

Item number_item(Item::Kind kind, std::int64_t number) { return {.kind = kind, .number = number}; }

}  // namespace

class Graph::Machine {
 public:
  Machine(Graph& graph, const io::Reader& reader, io::Cursor& cursor, const Limits& limits)
      : graph_(graph), reader_(reader), cursor_(cursor), limits_(limits), start_(cursor.offset()) {}

  Item run() {
    for (const std::uint64_t most = max_opcodes(limits_); opcodes_ < most; ++opcodes_) {
      at_ = cursor_.offset();
      const auto op = static_cast<Op>(take(1)[0]);
      if (op == Op::kStop) return pop();
      step(op);
      check_cancelled_at_times();
    }
    reader_.fail(Code::kLimit, "the pickle has more than {} opcodes (from the limit max_entries)", opcodes_);
  }

  [[nodiscard]] std::uint64_t opcodes() const { return opcodes_; }

 private:
  [[noreturn]] void fail(std::string_view problem, Code code = Code::kCorrupt) const {
    reader_.fail(code, "at byte {} of the pickle: {}", at_ - start_, problem);
  }

  std::string_view take(std::uint64_t size) {
    if (size <= cursor_.remaining() && !fits(cursor_.offset() - start_, size, limits_.max_header_bytes)) {
      reader_.fail(Code::kLimit, "the pickle takes more than {} bytes (the limit max_header_bytes)",
                   limits_.max_header_bytes);
    }
    return cursor_.text(size, kWhat);
  }
  template <class T>
  T number() {
    return load_number<T>(take(sizeof(T)).data());
  }
  std::string line() {
    std::string text;
    for (char c = 0; (c = number<char>()) != '\n';) text += c;
    return text;
  }

  // Nothing below the last mark can be reached.
  [[nodiscard]] std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }
  [[nodiscard]] std::size_t last(std::size_t count) const {
    if (stack_.size() - floor() < count) fail("the stack has too few values");
    return stack_.size() - count;
  }
  Item& top() { return stack_[last(1)]; }
  Item pop() {
    const Item item = top();
    stack_.pop_back();
    return item;
  }
  void push(Item item) { stack_.push_back(item); }
  std::size_t pop_mark() {
    if (marks_.empty()) fail("there is no mark");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  void push_string(Item::Kind kind, std::string_view text) {
    push({.kind = kind, .string = &graph_.strings_.emplace_back(text)});
  }
  void push_long(std::string_view bytes) {
    if (bytes.size() > 8) return push_string(Item::kBigInt, bytes);
    std::int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&value), bytes.size());
    push(number_item(Item::kInt, value));
  }
  // Python 2 wrote 64-bit integers as text, and protocol 1 writes bools so.
  void push_decimal(std::string_view text) {
    if (text == "00" || text == "01") return push(number_item(Item::kBool, text == "01" ? 1 : 0));
    if (text.ends_with('L')) text.remove_suffix(1);
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end()) fail(quote(text) + " is not a 64-bit integer");
    push(number_item(Item::kInt, value));
  }

  /// Replaces the stack, from `first` on, with a container of those items.
  void collect(Item::Kind kind, std::size_t first) {
    if (kind == Item::kDict && (stack_.size() - first) % 2 != 0) fail("a key has no value");
    auto& list =
        graph_.lists_.emplace_back(stack_.begin() + static_cast<std::ptrdiff_t>(first), stack_.end());
    stack_.resize(first);
    push({.kind = kind, .list = &list});
  }
  /// Moves the stack, from `first` on, into the container or object below it.
  void extend(Item::Kind kind, std::size_t first) {
    if (first <= floor()) fail("there is nothing to add to");
    if (kind == Item::kDict && (stack_.size() - first) % 2 != 0) fail("a key has no value");
    const Item target = stack_[first - 1];
    if (target.kind != kind && target.kind != Item::kObject) fail("this value cannot be added to");
    auto& list = target.kind == kind   ? *target.list
                 : kind == Item::kDict ? target.object->pairs
                                       : target.object->appended;
    list.insert(list.end(), stack_.begin() + static_cast<std::ptrdiff_t>(first), stack_.end());
    stack_.resize(first);
  }

  // dill spells Python's own types and NumPy's arrays as calls of its own functions.
  bool push_from_dill(std::string_view function, Item args) {
    if (function == "dill._dill._load_type") {
      constexpr std::size_t kLongest = 32;
      const std::string_view name = args[0].text() == "PartialType" ? "functools.partial" : args[0].text();
      if (name.empty() || name.size() > kLongest || name[0] < 'a' || name[0] > 'z') return false;
      push_string(Item::kGlobal, name);
      return true;
    }
    if (function != "dill._dill._create_array" || args[1].kind != Item::kTuple || args[3].kind != Item::kNone)
      return false;
    push({.kind = Item::kObject,
          .object = &graph_.objects_.emplace_back(Object{args[0], args[1], {}, args[2]})});
    return true;
  }

  void call(Item keywords) {
    const Item args = pop();
    Item callable = pop();
    if (args.kind != Item::kTuple) fail("a call's arguments are not a tuple");
    if (push_from_dill(callable.global(), args)) return;
    // torch's older formats give each module class as a persistent id, with its source code.
    if (callable.kind == Item::kPersistent) {
      const Item id = callable.object->args;
      callable = id[0].kind == Item::kGlobal ? id[0] : id[0].text() == "module" ? id[1] : callable;
    }
    push({.kind = Item::kObject, .object = &graph_.objects_.emplace_back(Object{callable, args, keywords})});
  }

  void put(std::uint64_t index) {
    // Picklers number the memo as they go, so it is never longer than the pickle.
    if (index > opcodes_ + 256) fail("the memo index is out of order");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = top();
  }
  void get(std::uint64_t index) {
    if (index >= memo_.size() || !memo_[index]) fail("nothing was stored at this memo index");
    push(*memo_[index]);
  }

  void step(Op op) {
    // clang-format off
    switch (op) {
      case Op::kProto:
        if (const int protocol = number<std::uint8_t>(); protocol > 5) {
          fail(fmt::format("protocol {} is newer than 5", protocol), Code::kUnsupported);
        }
        return;
      case Op::kStop: return;
      case Op::kFrame: take(8); return;
      case Op::kMark: return marks_.push_back(stack_.size());
      case Op::kPop: stack_.size() == floor() ? stack_.resize(pop_mark()) : stack_.pop_back(); return;
      case Op::kPopMark: return stack_.resize(pop_mark());
      case Op::kDup: return push(top());

      case Op::kBinPut: return put(number<std::uint8_t>());
      case Op::kLongBinPut: return put(number<std::uint32_t>());
      case Op::kMemoize: return put(memo_.size());
      case Op::kBinGet: return get(number<std::uint8_t>());
      case Op::kLongBinGet: return get(number<std::uint32_t>());

      case Op::kNone: return push({});
      case Op::kNewTrue: return push(number_item(Item::kBool, 1));
      case Op::kNewFalse: return push(number_item(Item::kBool, 0));
      case Op::kBinFloat:
        return push({.kind = Item::kFloat, .real = std::bit_cast<double>(__builtin_bswap64(number<std::uint64_t>()))});
      case Op::kInt: case Op::kLong: return push_decimal(line());
      case Op::kBinInt: return push(number_item(Item::kInt, number<std::int32_t>()));
      case Op::kBinInt1: return push(number_item(Item::kInt, number<std::uint8_t>()));
      case Op::kBinInt2: return push(number_item(Item::kInt, number<std::uint16_t>()));
      case Op::kLong1: return push_long(take(number<std::uint8_t>()));
      case Op::kLong4: return push_long(take(number<std::uint32_t>()));

      case Op::kShortBinString: return push_string(Item::kOldText, take(number<std::uint8_t>()));
      case Op::kBinString: return push_string(Item::kOldText, take(number<std::uint32_t>()));
      case Op::kShortBinUnicode: return push_string(Item::kText, take(number<std::uint8_t>()));
      case Op::kBinUnicode: return push_string(Item::kText, take(number<std::uint32_t>()));
      case Op::kBinUnicode8: return push_string(Item::kText, take(number<std::uint64_t>()));
      case Op::kShortBinBytes: return push_string(Item::kBytes, take(number<std::uint8_t>()));
      case Op::kBinBytes: return push_string(Item::kBytes, take(number<std::uint32_t>()));
      case Op::kBinBytes8: return push_string(Item::kBytes, take(number<std::uint64_t>()));
      case Op::kByteArray8: return push_string(Item::kByteArray, take(number<std::uint64_t>()));

      case Op::kEmptyTuple: return collect(Item::kTuple, last(0));
      case Op::kTuple1: return collect(Item::kTuple, last(1));
      case Op::kTuple2: return collect(Item::kTuple, last(2));
      case Op::kTuple3: return collect(Item::kTuple, last(3));
      case Op::kTuple: return collect(Item::kTuple, pop_mark());
      case Op::kEmptyList: return collect(Item::kList, last(0));
      case Op::kList: return collect(Item::kList, pop_mark());
      case Op::kAppend: return extend(Item::kList, last(1));
      case Op::kAppends: return extend(Item::kList, pop_mark());
      case Op::kEmptyDict: return collect(Item::kDict, last(0));
      case Op::kDict: return collect(Item::kDict, pop_mark());
      case Op::kSetItem: return extend(Item::kDict, last(2));
      case Op::kSetItems: return extend(Item::kDict, pop_mark());
      case Op::kEmptySet: return collect(Item::kSet, last(0));
      case Op::kAddItems: return extend(Item::kSet, pop_mark());
      case Op::kFrozenSet: return collect(Item::kFrozenSet, pop_mark());
        // clang-format on

      case Op::kGlobal: {
        const std::string module = line();
        return push_string(Item::kGlobal, dotted_name(module, line()));
      }
      case Op::kStackGlobal: {
        const Item name = pop();
        const Item module = pop();
        // Both may come from the memo, so that a few bytes of pickle would copy any amount.
        constexpr std::size_t kLongestName = 1024;
        if (!name.is_text() || !module.is_text() ||
            module.text().size() + name.text().size() > kLongestName) {
          fail("this is not the name of a class or function");
        }
        return push_string(Item::kGlobal, dotted_name(module.text(), name.text()));
      }
      case Op::kReduce:
      case Op::kNewObj:
        return call({});
      case Op::kNewObjEx:
        return call(pop());
      case Op::kObj: {
        const std::size_t mark = pop_mark();
        if (mark == stack_.size()) fail("an instance has no class");
        collect(Item::kTuple, mark + 1);
        return call({});
      }
      case Op::kBuild: {
        const Item state = pop();
        if (top().kind != Item::kObject) fail("this value cannot be given a state");
        top().object->state = state;
        return;
      }
      case Op::kBinPersId: {
        const Item id = graph_.persistent_ids_.emplace_back(pop());
        return push({.kind = Item::kPersistent, .object = &graph_.objects_.emplace_back(Object{.args = id})});
      }
      case Op::kExt1:
      case Op::kExt2:
      case Op::kExt4:
      case Op::kNextBuffer:
        fail("it refers to an extension code or a buffer that is not in the file", Code::kUnsupported);
    }
    fail(fmt::format("{:#04x} is no opcode of protocols 1 to 5", static_cast<int>(op)));
  }

  Graph& graph_;
  const io::Reader& reader_;
  io::Cursor& cursor_;
  const Limits& limits_;
  std::uint64_t start_;
  std::uint64_t at_ = 0;
  std::uint64_t opcodes_ = 0;
  std::vector<Item> stack_;
  std::vector<std::size_t> marks_;
  std::vector<std::optional<Item>> memo_;
};

Graph::Graph(const io::Reader& reader, io::Cursor& cursor, const Limits& limits) {
  Machine machine(*this, reader, cursor, limits);
  root_ = machine.run();
  opcodes_ = machine.opcodes();
}

Graph Graph::of_bytes(const std::string& name, std::span<const std::byte> bytes, const Limits& limits) {
  const io::ReaderPtr reader =
      io::memory_reader(name, {.data = const_cast<std::byte*>(bytes.data())}, bytes.size());
  io::Cursor cursor(*reader);
  return {*reader, cursor, limits};
}

Item Item::find(std::string_view key) const {
  // The dicts that are searched hold a few options.
  constexpr std::size_t kMostSearched = 32;
  for (std::size_t i = 0; kind == kDict && i < std::min(list->size(), kMostSearched); i += 2) {
    if ((*list)[i].text() == key) return (*list)[i + 1];
  }
  return {};
}

Item Item::arguments_of(std::string_view function) const {
  return kind == kObject && object->callable.global() == function ? object->args : Item();
}

std::optional<Shape> Item::shape() const {
  const Item sizes = kind == kObject ? arguments_of("torch.Size")[0] : *this;
  if (sizes.kind != kTuple && sizes.kind != kList) return {};
  Shape shape;
  shape.reserve(std::min(sizes.list->size(), kMaxRank));
  for (const Item& size : *sizes.list) {
    if (shape.size() > kMaxRank) break;  // enough for the tensor to be refused
    if (size.kind != kInt || size.number < 0) return {};
    shape.push_back(size.number);
  }
  return shape;
}

}  // namespace keg::formats::pickle
