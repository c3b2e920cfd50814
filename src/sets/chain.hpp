#pragma once

#include <string_view>

#include "formats/format.hpp"
#include "sets/catalog.hpp"
#include "store/access.hpp"

// Deltas that name their own base.
namespace keg::sets {

/// The metadata key under which a delta has the pin of its parent.
inline constexpr std::string_view kParentKey = "tensorkeg.parent";
/// The most files that one step can need, itself included.
inline constexpr int kMostLinks = 100'000;

/// Takes the pin out of a delta's metadata. Null if it has none.
Value take_parent(formats::Index& index);

/// Gives `index`, which is that of `file`, its parent as the base. If the parent is missing or damaged, only
/// the tensors that need it fail. Returns the size of all the files under it. The chain ends above the
/// files of `held`, whose values the caller has.
std::uint64_t open_parents(formats::Index& index, const std::string& file, Value pin,
                           const store::Siblings& siblings, const ReadOptions& options,
                           const Save* held = nullptr);

}  // namespace keg::sets
