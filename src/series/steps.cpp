#include "series/steps.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "archive/save.hpp"
#include "codec/chunk.hpp"
#include "sets/chain.hpp"
#include "sets/manifest.hpp"
#include "sets/pin.hpp"

namespace keg::series {
namespace {

// Windows from all over the first `size` bytes.
Bytes sample_of(const Tensor& tensor, std::uint64_t size) {
  constexpr std::uint64_t kWindows = 32;
  constexpr std::uint64_t kWindowBytes = 1024;
  if (size <= kWindows * kWindowBytes) return {tensor.data(), tensor.data() + size};
  Bytes sample(kWindows * kWindowBytes);
  for (std::uint64_t i = 0; i < kWindows; ++i)
    std::memcpy(&sample[i * kWindowBytes], tensor.data() + size / kWindows * i / 64 * 64, kWindowBytes);
  return sample;
}

// A tensor that is tied to its base is lost with it, and read through it, so that has to save a twentieth.
bool gains_from(const Tensor& tensor, const Tensor& base) {
  const std::uint64_t size = std::min(tensor.byte_size(), base.byte_size());
  if (tensor.dtype() != base.dtype() || size == 0) return false;
  const Bytes values = sample_of(tensor, size);
  Bytes out(values.size());
  const codec::Encoded with =
      codec::encode(values, tensor.dtype(), Compression::kAuto, sample_of(base, size), out);
  if (!codec::needs_base(with.id)) return false;
  return with.size * 20 <= codec::encode(values, tensor.dtype(), Compression::kAuto, {}, out).size * 19;
}

// Null if no tensor gains from it.
Value useful_part(const Value& base, const Value& tree) {
  const TensorsByName before = tensors_by_name(base);
  Value useful;
  for (const auto& [name, tensor] : tensors_by_name(tree)) {
    const auto found = before.find(name);
    if (tensor != nullptr && found != before.end() && found->second != nullptr &&
        gains_from(*tensor, *found->second))
      useful[name] = *found->second;
  }
  return useful;
}

}  // namespace

void StepWriter::check(const Pending& step) const {
  const std::string& name = folder_.name();
  check_options(options_, step.options, name);
  if (step.step < 0 || step.step == INT64_MAX)
    fail(Code::kInvalidArgument, "{}: a step is from 0 to {}, not {}", printable(name), INT64_MAX - 1,
         step.step);
  if (!step.is_sharded && !team_.is_alone())
    fail(Code::kInvalidArgument, "{}: several ranks save a step as pieces", printable(name));
  if (!options_.best_by.empty() && team_.leads() && !step.metrics.contains(options_.best_by)) {
    fail(Code::kInvalidArgument,
         "{}: step {} lacks the metric {}, which best_by names. If it was not measured, give NaN",
         printable(name), step.step, quote(options_.best_by));
  }
  try {
    TreeLimits counted(step.options.limits, "");
    archive::check_options({}, step.options, counted);
    counted.add_tree(step.tree);
  } catch (const Error& error) {
    archive::rethrow_for(name, error);
  }
}

void StepWriter::take(Pending& step, const std::function<Value()>& make_tree) {
  const List numbers = team_.on_each([&] {
    step.tree = make_tree();
    check(step);
    if (team_.leads()) ledger_.expect_next(step.step);
    std::vector<Tensor*> tensors;
    replace_tensors(step.tree, [&](Tensor& tensor) { tensors.push_back(&tensor); });
    // Nothing is asked during the copy, so a handler that saves on SIGTERM is not run in the middle of it.
    snapshot_.take(tensors, false, {.threads = step.options.threads});
    return step.step;
  });
  if (std::ranges::count(numbers, numbers[0]) != std::ssize(numbers))
    fail(Code::kInvalidArgument, "{}: the ranks are saving different steps", printable(folder_.name()));
}

// The base is in memory, so nothing else would show that its files have been lost.
bool StepWriter::can_follow(const Written& parent, const sets::Save& save, const Pending& step) const {
  if (parent.commit.term != save.term || parent.links >= options_.full_every ||
      parent.is_sharded != step.is_sharded)
    return false;
  try {
    const store::Siblings siblings(folder_.child(save.file()));
    sets::open_pinned(siblings, parent.pin, folder_.name(), "parent");
    if (parent.links > 1) sets::open_pinned(siblings, parent.root_pin, folder_.name(), "parent");
    return true;
  } catch (const Error& error) {
    if (!sets::is_damage(error.code())) throw;
    return false;
  }
}

Value StepWriter::pin_of_new(const std::string& name) const {
  const io::ReaderPtr file = store::try_open(folder_.child(name));
  if (!file) {
    fail(Code::kMismatch,
         "{}: it was removed as soon as it was written: another writer may have taken the series over",
         printable(folder_.child(name).name()));
  }
  return sets::pin_of(name, *file);
}

void StepWriter::write(Pending step) {
  const std::optional<Written> parent = std::exchange(last_, std::nullopt);
  const sets::Save save{
      team_.on_first([&] { return ledger_.begin(step.step, step.options).term; }).as_string(), step.step};
  const bool follows =
      parent &&
      std::ranges::count(team_.on_each([&] { return can_follow(*parent, save, step); }), Value(false)) == 0;

  const List written = team_.on_each([&] {
    WriteOptions options = step.options;
    if (options_.full_every > 1 && options.compression == Compression::kNone)
      options.compression = Compression::kAuto;
    if (step.is_sharded) options.metadata = {};
    if (follows)
      options.base =
          options.deltas == Deltas::kOverwrite ? parent->tree : useful_part(parent->tree, step.tree);
    if (!options.base.is_null()) options.metadata[sets::kParentKey] = parent->pin;
    const std::string name = step.is_sharded ? save.shard(team_.rank()) : save.file();
    keg::save(folder_.child(name), step.tree, options);
    return Map{{"pin", pin_of_new(name)}, {"is_delta", !options.base.is_null()}};
  });

  const Value& pin = written[team_.rank()]["pin"];
  Written next{{save, step.step}, 1, step.is_sharded, std::move(step.tree), pin, pin};
  if (parent && std::ranges::any_of(written, [](const Value& one) { return one["is_delta"].as_bool(); })) {
    next.commit.root = parent->commit.root;
    next.links = parent->links + 1;
    next.root_pin = parent->root_pin;
  }
  team_.on_first([&] {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    sets::CommitRecord record{now.count(), step.metrics};
    if (options_.full_every > 1) record.deltas = step.options.deltas;
    for (const Value& one : written) record.files.push_back(one["pin"]);
    if (step.is_sharded) {
      archive::save_manifest(folder_.child(save.file()), record.files, step.options);
      record.files.insert(record.files.begin(), pin_of_new(save.file()));
    }
    ledger_.commit(next.commit, record, step.options);
    return Value();
  });
  if (options_.full_every > 1) {
    last_ = std::move(next);
    std::swap(snapshot_, base_snapshot_);
  }

  team_.on_first([&] {
    try {
      ledger_.prune_kept(false, step.options);
    } catch (const Error& error) {
      throw Error(
          error.code(),
          fmt::format("step {} is saved, but older ones are not removed: {}", step.step, error.what()),
          error.os_error());
    }
    return Value();
  });
}

void StepWriter::prepare(std::uint64_t size) {
  snapshot_.reserve(size);
  // Once a step is written, the other one holds it.
  if (options_.full_every > 1 && !last_) base_snapshot_.reserve(size);
}

void StepWriter::forget() {
  last_.reset();
  snapshot_ = base_snapshot_ = {};
}

}  // namespace keg::series
