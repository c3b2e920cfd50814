#include "series/team.hpp"

#include "core/text.hpp"

namespace keg::series {

List Team::on_each(const std::function<Value()>& work) const {
  if (is_alone()) return List(1, work());
  Value outcome;
  std::exception_ptr thrown;
  try {
    outcome = Map{{"result", work()}};
  } catch (const std::exception& failure) {
    thrown = std::current_exception();
    const auto* error = dynamic_cast<const Error*>(&failure);
    outcome = Map{{"code", static_cast<int>(error != nullptr ? error->code() : Code::kIo)},
                  {"message", failure.what()},
                  {"errno", error != nullptr ? error->os_error() : 0}};
  }
  Bytes own;
  save(own, outcome);
  const std::vector<Bytes> all = ranks_.all_gather(own);
  if (thrown) std::rethrow_exception(thrown);
  if (rank() >= all.size() || all[rank()] != own)
    fail(Code::kInvalidArgument, "all_gather must give the bytes of rank {} at that place", rank());
  List results;
  for (const Bytes& bytes : all) {
    const Value other = load(bytes);
    if (other.find("result") == nullptr) {
      throw Error(static_cast<Code>(other["code"].as_int()),
                  fmt::format("on rank {}: {}", results.size(), other["message"].as_string()),
                  static_cast<int>(other["errno"].as_int()));
    }
    results.push_back(other["result"]);
  }
  return results;
}

Value Team::on_first(const std::function<Value()>& work) const {
  return std::move(on_each([&] { return leads() ? work() : Value(); })[0]);
}

}  // namespace keg::series
