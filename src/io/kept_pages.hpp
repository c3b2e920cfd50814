#pragma once

#include <memory>

#include "io/pages.hpp"

// Faulting memory in costs more than reading a cached file into it, so the pages of dropped tensors wait for
// the next load. They are marked as free: the kernel takes them when it needs them, and never swaps them.
namespace keg::io {

/// Keeps whole pages that nothing uses any more. Past `Sizes::kept_memory`, the oldest go back to the system.
void keep_pages(const std::shared_ptr<Pages>& pages, std::uint64_t begin, std::uint64_t end) noexcept;
/// Says that nothing uses any part of them.
void offer_pages(const Pages& pages) noexcept;

/// Such a mapping of at least this size, or a new one. What is kept never adds to the peak of this call.
std::shared_ptr<Pages> take_pages(std::uint64_t size);

}  // namespace keg::io
