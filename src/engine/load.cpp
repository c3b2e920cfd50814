#include <algorithm>
#include <map>
#include <utility>

#include "core/strided.hpp"
#include "core/tensor.hpp"
#include "engine/read.hpp"
#include "io/memory.hpp"

// Giving lazy tensors memory: their own, or a mapping.
namespace keg::engine {
namespace {

// Maps those that can be, with one mapping for each input, and returns the others.
std::vector<Tensor*> map_tensors(const std::vector<Tensor*>& tensors, bool verify, Control& control) {
  struct Wanted {
    std::uint64_t begin = UINT64_MAX;
    std::uint64_t end = 0;
    std::vector<std::pair<Tensor*, std::uint64_t>> offsets;
  };
  std::vector<Tensor*> others;
  std::map<const io::Reader*, Wanted> inputs;
  for (Tensor* tensor : tensors) {
    const Tensor::Impl& lazy = Tensor::Impl::of(*tensor);
    const auto plain =
        lazy.byte_size != 0 && is_streamable(*tensor) ? lazy.blob->plain_offset() : std::nullopt;
    if (!plain) {
      others.push_back(tensor);
      continue;
    }
    Wanted& wanted = inputs[lazy.blob->reader.get()];
    wanted.offsets.emplace_back(tensor, *plain + lazy.offset);
    wanted.begin = std::min(wanted.begin, *plain + lazy.offset);
    wanted.end = std::max(wanted.end, *plain + lazy.offset + Runs(*tensor).extent().second);
  }

  for (const auto& [reader, wanted] : inputs) {
    const io::Mapping mapping = reader->map(wanted.begin, wanted.end - wanted.begin);
    std::vector<std::pair<Tensor*, std::byte*>> mapped;
    std::vector<Range> to_check;
    for (const auto& [tensor, offset] : wanted.offsets) {
      std::byte* data = mapping.data != nullptr ? mapping.data + (offset - wanted.begin) : nullptr;
      if (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % tensor->dtype().alignment() != 0) {
        others.push_back(tensor);
        continue;
      }
      const Tensor::Impl& lazy = Tensor::Impl::of(*tensor);
      mapped.emplace_back(tensor, data);
      if (verify && lazy.blob->has_checksum()) to_check.push_back({tensor, 0, lazy.byte_size, nullptr});
    }
    if (!to_check.empty())
      check_mapped(to_check, {mapping.data, wanted.end - wanted.begin}, wanted.begin, control);
    if (to_check.size() < mapped.size()) reader->expect_unchanged();
    for (const auto& [tensor, data] : mapped) {
      put_in_memory(*tensor, data, mapping.owner, mapping.writable, Tensor::Impl::of(*tensor).strides);
    }
  }
  return others;
}

void read_tensors(const std::vector<Tensor*>& tensors, bool verify, Control& control) {
  if (tensors.empty()) return;
  std::vector<std::uint64_t> sizes;
  sizes.reserve(tensors.size());
  for (const Tensor* tensor : tensors) sizes.push_back(tensor->byte_size());
  std::vector<std::shared_ptr<std::byte>> memory;
  const io::Pages* pages = nullptr;
  try {
    memory = io::allocate(sizes, &pages);
  } catch (const Error& error) {
    Tensor::Impl::of(*tensors[0]).blob->reader->fail(Code::kLimit, "{}", error.what());
  }

  std::vector<Range> ranges;
  ranges.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i)
    ranges.push_back({tensors[i], 0, sizes[i], memory[i].get(), nullptr, pages});
  read_wholes(std::move(ranges), verify, control);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    std::byte* data = memory[i].get();
    put_in_memory(*tensors[i], data, std::move(memory[i]), true);
  }
}

}  // namespace

void load(std::span<Tensor* const> tensors, bool verify, bool map, Control& control,
          void (*will_copy)(const Tensor&)) {
  const std::vector<std::size_t> first = first_tied(tensors);
  std::vector<Tensor*> wanted;
  std::vector<std::size_t> tied;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i]->is_lazy()) continue;
    if (first[i] == i) {
      wanted.push_back(tensors[i]);
    } else {
      tied.push_back(i);
    }
  }
  if (map) wanted = map_tensors(wanted, verify, control);
  for (std::size_t i = 0; will_copy != nullptr && i < wanted.size(); ++i) will_copy(*wanted[i]);
  read_tensors(wanted, verify, control);
  for (const std::size_t i : tied) {
    const Tensor::Impl& loaded = Tensor::Impl::of(*tensors[first[i]]);
    put_in_memory(*tensors[i], loaded.data, loaded.owner, loaded.writable, loaded.strides);
  }
}

}  // namespace keg::engine
