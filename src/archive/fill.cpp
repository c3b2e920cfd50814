#include <exception>
#include <optional>
#include <utility>

#include "archive/endpoints.hpp"
#include "archive/match.hpp"
#include "archive/restore.hpp"
#include "engine/devices.hpp"

// The calls that write to the caller's tensors.
namespace keg {
namespace archive {

// What `progress` throws counts as a cancel, so that it too waits for a fill that must not stop halfway.
class PatientControl {
 public:
  explicit PatientControl(const ReadOptions& options)
      : options_{.threads = options.threads,
                 .cancelled =
                     [this, cancelled = options.cancelled] {
                       finish();
                       return cancelled && cancelled();
                     },
                 .memory_budget = options.memory_budget} {
    if (!options.progress) return;
    options_.progress = [this, progress = options.progress](std::uint64_t done, std::uint64_t total) {
      try {
        if (!thrown_) progress(done, total);
      } catch (...) {
        thrown_ = std::current_exception();
      }
    };
  }
  PatientControl(const PatientControl&) = delete;
  PatientControl& operator=(const PatientControl&) = delete;

  engine::Control& operator*() { return control_; }
  void finish() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  std::exception_ptr thrown_;
  ReadOptions options_;
  engine::Control control_{options_};
};

}  // namespace archive

namespace {

// A map's key is added if it is missing.
Value& place_of(Value& root, const Path& path) {
  Value* value = &root;
  for (const Key& key : path) value = &(*value)[key];
  return *value;
}

}  // namespace

struct PreparedLoad::Impl {
  explicit Impl(const ReadOptions& options) : control(options) {}

  archive::PatientControl control;
  archive::Restoration plan;
  std::optional<engine::Filling> filling;
};

PreparedLoad::PreparedLoad(const Input& input, const Value& destination, const ReadOptions& options)
    : impl_(std::make_unique<Impl>(options)) {
  archive::Restoration& plan = impl_->plan;
  plan = archive::plan_restoration(archive::lazy_tree(input, options), destination, Input::Impl::name(input),
                                   options);
  std::vector<Tensor*> fresh;
  for (Replacement& one : plan.replacements) {
    replace_tensors(one.value, [&](Tensor& tensor) { fresh.push_back(&tensor); });
  }
  engine::place(fresh, options, *impl_->control);
  engine::load(fresh, options.verify, false, *impl_->control);
  impl_->filling.emplace(std::exchange(plan.copies, {}), options.verify, options.check_first,
                         *impl_->control);
}

PreparedLoad::PreparedLoad(PreparedLoad&& other) noexcept = default;
PreparedLoad& PreparedLoad::operator=(PreparedLoad&& other) noexcept = default;
PreparedLoad::~PreparedLoad() = default;

const std::vector<PreparedLoad::Replacement>& PreparedLoad::replacements() const {
  return impl_->plan.replacements;
}
const Unmatched& PreparedLoad::unmatched() const { return impl_->plan.unmatched; }

void PreparedLoad::fill(const std::function<void()>& then) {
  const std::optional<engine::Filling> filling = std::exchange(impl_->filling, std::nullopt);
  if (!filling) fail(Code::kInvalidArgument, "a PreparedLoad fills once");
  filling->run(*impl_->control);
  if (then) then();
  impl_->control.finish();
}

Unmatched load_into(const Input& input, Value& destination, const ReadOptions& options) {
  PreparedLoad load(input, destination, options);
  load.fill([&] {
    for (const auto& [path, value] : load.replacements()) place_of(destination, path) = value;
  });
  return load.unmatched();
}

Unmatched load_into(const Input& input, const Value& destination, const ReadOptions& options) {
  PreparedLoad load(input, destination, options);
  for (const auto& [path, value] : load.replacements()) {
    if (const Value* now = destination.find(path); now != nullptr && *now == value) continue;
    fail(Code::kInvalidArgument,
         "{}: the value at {} cannot be replaced: the destination is const, or a temporary",
         printable(Input::Impl::name(input)), describe(path));
  }
  load.fill();
  return load.unmatched();
}

void read_into(const Value& source, const Value& destination, const ReadOptions& options) {
  archive::PatientControl control(options);
  engine::Filling(archive::match_tensors(source, destination, options.cast), options.verify,
                  options.check_first, *control)
      .run(*control);
  control.finish();
}

}  // namespace keg
