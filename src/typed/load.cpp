#include <fmt/format.h>

#include <exception>
#include <unordered_set>

#include "archive/endpoints.hpp"
#include "core/text.hpp"
#include "core/tree.hpp"
#include "engine/read.hpp"
#include "tensorkeg/serial/taking.hpp"

// Files into typed values.
namespace keg::serial {
namespace {

void take_from(const Input& input, const Value& tree, Taking& taking, const TakeCallback& take,
               std::string_view outcome = {}) {
  try {
    take(taking, tree);
  } catch (const Error& error) {
    const std::string file = taking.failed_in_file() ? "" : printable(Input::Impl::name(input)) + ": ";
    throw Error(error.code(), fmt::format("{}{}{}", file, error.what(), outcome), error.os_error());
  }
}

// Finds any damage in the `sources` of `tree`. Those that are slow to get are kept in memory.
void check_sources(const List& sources, Value& tree, const ReadOptions& options) {
  std::vector<Tensor> near;
  std::vector<Tensor> far;
  for (const Value& source : sources) {
    if (!source.as_tensor().is_lazy()) continue;
    const Storage storage = storage_of(source.as_tensor());
    (storage.is_far || storage.lacks_base ? far : near).push_back(source.as_tensor());
  }
  engine::Control control(options);
  if (options.verify) engine::verify(near, control);
  if (far.empty()) return;
  const std::unordered_set<Tensor, Tied, Tied> wanted(far.begin(), far.end());
  std::vector<Tensor*> places;
  replace_tensors(tree, [&](Tensor& tensor) {
    if (wanted.contains(tensor)) places.push_back(&tensor);
  });
  engine::load(places, options.verify, false, control);
}

}  // namespace

void load_new(const Input& input, const ReadOptions& options, const TakeCallback& take) {
  Taking taking(Taking::Mode::kLoad, options);
  take_from(input, archive::lazy_tree(input, options), taking, take);
}

Unmatched load_over(const Input& input, const ReadOptions& options, const TakeCallback& take) {
  Value tree = archive::lazy_tree(input, options);
  ReadOptions filling = options;
  std::uint64_t checked = 0;
  std::exception_ptr thrown;
  if (options.check_first) {
    ReadOptions checking = options;
    if (options.progress) {
      checking.progress = [&](std::uint64_t done, std::uint64_t total) {
        options.progress(done, checked = total);
      };
      // Nothing of the caller's may stop the second pass halfway.
      filling.progress = [&](std::uint64_t done, std::uint64_t total) {
        try {
          if (!thrown) options.progress(checked + done, checked + total);
        } catch (...) {
          thrown = std::current_exception();
        }
      };
    }
    filling.cancelled = {};
    ReadOptions rehearsing = options;
    rehearsing.progress = {};
    Taking rehearsal(Taking::Mode::kRehearse, rehearsing);
    take_from(input, tree, rehearsal, take);
    check_sources(rehearsal.sources(), tree, checking);
  }
  Unmatched unmatched;
  Taking taking(Taking::Mode::kRefill, filling, &unmatched);
  take_from(input, tree, taking, take, ". The destination now holds a mix of old and new values");
  if (thrown) std::rethrow_exception(thrown);
  return unmatched;
}

}  // namespace keg::serial
