#include "sets/chain.hpp"

#include <unordered_set>

#include "formats/keg/keg.hpp"
#include "sets/pin.hpp"

namespace keg::sets {

Value take_parent(formats::Index& index) {
  const Value* pin = index.metadata().find(std::string(kParentKey));
  return pin != nullptr && pin->kind() == Value::Kind::kMap ? index.take_metadata(kParentKey) : Value();
}

std::uint64_t open_parents(formats::Index& index, const std::string& file, Value pin,
                           const store::Siblings& siblings, const ReadOptions& options, const Save* held) {
  std::vector<std::unique_ptr<formats::Index>> parents;
  std::unordered_set<std::string> seen;
  std::uint64_t bytes = 0;
  std::string problem;
  const auto noting_damage = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (!is_damage(error.code())) throw;
      problem =
          fmt::format("it is stored as changes to an earlier step, which cannot be read: {}", error.what());
    }
  };
  noting_damage([&] {
    for (std::string child = file; !pin.is_null(); pin = take_parent(*parents.back())) {
      const Value* name = pin.find("name");
      if (held != nullptr && name != nullptr && name->kind() == Value::Kind::kString &&
          save_of_file(name->as_string()) == *held)
        break;
      const io::ReaderPtr parent = open_pinned(siblings, pin, child, "parent");
      child = parent->name();
      if (!seen.insert(child).second) parent->fail(Code::kCorrupt, "it is its own ancestor");
      if (std::ssize(seen) == kMostLinks)
        parent->fail(Code::kLimit, "its chain has over {} links", kMostLinks);
      parents.push_back(formats::native::open(parent, {.limits = options.limits}));
      bytes += parent->size();
    }
  });
  Value base;
  for (; !parents.empty(); parents.pop_back()) {
    parents.back()->use_base(std::exchange(base, {}), std::exchange(problem, {}));
    noting_damage([&] { base = parents.back()->take_tree(); });
  }
  index.use_base(std::move(base), problem);
  return bytes;
}

}  // namespace keg::sets
