#include "archive/match.hpp"

#include <algorithm>
#include <unordered_set>

#include "archive/modules.hpp"
#include "codec/cast.hpp"
#include "core/footprint.hpp"
#include "core/tensor.hpp"
#include "engine/cast.hpp"
#include "formats/torch/records.hpp"

namespace keg::archive {
namespace {

// Whether the tensor's elements leave no gap between its ends, in whatever order they lie.
bool is_solid(const Tensor& tensor) {
  const Footprint bytes = footprint(tensor);
  return bytes.end - bytes.begin == tensor.byte_size();
}

// The memory of those tensors that have no gaps, sorted, with neighbours joined.
std::vector<Footprint> solid_memory(const std::vector<const Tensor*>& tensors) {
  std::vector<Footprint> parts;
  for (const Tensor* tensor : tensors) {
    if (is_solid(*tensor)) parts.push_back(footprint(*tensor));
  }
  std::ranges::sort(parts, {}, &Footprint::begin);
  std::vector<Footprint> joined;
  for (const Footprint part : parts) {
    if (joined.empty() || joined.back().end < part.begin) joined.push_back(part);
    joined.back().end = std::max(joined.back().end, part.end);
  }
  return joined;
}

}  // namespace

const Tensor* Matcher::add(const Path& path, const Tensor& destination) {
  const Value* exact = source_.find(path);
  const Tensor* found =
      exact != nullptr && unwrap(*exact).is_tensor() ? &unwrap(*exact).as_tensor() : by_name(path);
  if (found == nullptr && exact != nullptr) {
    refuse(Code::kMismatch,
           fmt::format("expected a tensor at {}, found a {}", describe(path),
                       formats::torch::is_meta_tensor(*exact) ? "meta tensor, which has no values"
                                                              : to_string(unwrap(*exact).kind())));
  }
  if (found == nullptr) {
    unmatched_.emplace_back(path, &destination);
    return nullptr;
  }

  const auto wrong = [&](Code code, const std::string& problem) {
    if (found->is_lazy() && path.empty()) Tensor::Impl::of(*found).blob->fail(code, problem);
    refuse(code, fmt::format("tensor {}: {}", describe(path), problem));
  };
  const bool is_castable =
      casts_.has_value() && engine::is_castable(found->dtype()) && codec::Cast::gives(destination.dtype());
  const bool is_same_shape = found->shape() == destination.shape();
  if (!is_same_shape || !(found->has_dtype_of(destination) || (is_castable && casts_ == true))) {
    wrong(Code::kMismatch,
          fmt::format("it is {}, but the destination is {}{}", describe(*found), describe(destination),
                      is_same_shape && is_castable ? ". To convert it, give the option `cast`" : ""));
  }
  if (destination.byte_size() == 0) return found;
  if (!destination.is_writable()) wrong(Code::kInvalidArgument, "the destination is read-only");
  if (overlaps_itself(destination)) {
    wrong(Code::kInvalidArgument, "the destination's elements share memory, as in a broadcast");
  }
  sources_.push_back(found);
  destinations_.push_back(&destination);
  return found;
}

std::vector<Path> Matcher::missing() const {
  if (unmatched_.empty()) return {};
  std::unordered_set<Tensor, Tied, Tied> filled;
  for (const Tensor* tensor : destinations_) filled.insert(*tensor);
  const std::vector<Footprint> solid = solid_memory(destinations_);
  std::vector<Path> paths;
  for (const auto& [path, tensor] : unmatched_) {
    const Footprint bytes = footprint(*tensor);
    const auto around = std::ranges::lower_bound(solid, bytes.end, {}, &Footprint::end);
    const bool is_inside = !bytes.empty() && around != solid.end() && around->begin <= bytes.begin;
    if (!is_inside && !filled.contains(*tensor)) paths.push_back(path);
  }
  return paths;
}

// Of the copies between the same two views, the last is enough.
std::vector<engine::Copy> Matcher::copies() const {
  const std::vector<std::size_t> first = first_tied(destinations_);
  std::vector<std::size_t> last(first.size());
  for (std::size_t i = 0; i < first.size(); ++i) last[first[i]] = i;
  std::vector<engine::Copy> copies;
  copies.reserve(first.size());
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (last[first[i]] == i || !sources_[i]->is_tied_to(*sources_[last[first[i]]]))
      copies.push_back({cast(*sources_[i], destinations_[i]->dtype()), *destinations_[i]});
  }
  return copies;
}

const Tensor* Matcher::by_name(const Path& path) {
  if (!names_) names_ = tensors_by_name(source_);
  const auto found = names_->find(to_string(path));
  return found != names_->end() ? found->second : nullptr;
}

// The usual cause is a level too many or too few, such as "model" or "module".
std::string Matcher::hint(const std::string& missing) const {
  std::optional<std::string> best;
  for (const auto& [name, tensor] : tensors_by_name(source_)) {
    const bool is_near = name.ends_with("." + missing) || missing.ends_with("." + name);
    if (is_near && (!best || name < *best)) best = name;
  }
  return best ? fmt::format(", but there is one at {}: nest the destination in the same way", quote(*best))
              : "";
}

void Matcher::refuse_missing(const std::vector<Path>& paths) const {
  const std::string others =
      paths.size() > 1 ? ". Also missing: " + describe_some({paths.begin() + 1, paths.end()}) : "";
  refuse(Code::kNotFound,
         fmt::format("there is no tensor at {}{}{}", describe(paths[0]), hint(to_string(paths[0])), others));
}

void Matcher::refuse(Code code, const std::string& problem) const {
  if (!file_.empty()) fail(code, "{}: {}", printable(file_), problem);
  for_each_tensor(source_, [&](const Tensor& tensor) {
    if (tensor.is_lazy()) Tensor::Impl::of(tensor).blob->reader->fail(code, "{}", problem);
  });
  throw Error(code, problem);
}

std::vector<engine::Copy> match_tensors(const Value& source, const Value& destination,
                                        std::optional<bool> casts) {
  const std::optional<Value> states = with_state_dicts(source, destination);
  Matcher matcher(states ? *states : source, {}, casts);
  for_each_leaf(destination, [&](const Path& path, const Value& leaf) {
    if (leaf.is_tensor()) matcher.add(path, leaf.as_tensor());
  });
  if (const std::vector<Path> missing = matcher.missing(); !missing.empty()) matcher.refuse_missing(missing);
  return matcher.copies();
}

std::string describe_some(const std::vector<Path>& paths) {
  constexpr std::size_t kMost = 12;
  std::string text;
  for (std::size_t i = 0; i < std::min(paths.size(), kMost); ++i)
    text += (i == 0 ? "" : ", ") + describe(paths[i]);
  return paths.size() > kMost ? fmt::format("{} and {} more", text, paths.size() - kMost) : text;
}

}  // namespace keg::archive
