#include <algorithm>
#include <cctype>

#include "formats/format.hpp"
#include "formats/gguf/gguf.hpp"
#include "formats/keg/keg.hpp"
#include "formats/numpy/numpy.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "formats/tfrs/tfrs.hpp"
#include "formats/torch/torch.hpp"
#include "formats/torsh/torsh.hpp"
#include "formats/tvm/tvm.hpp"

namespace keg::formats {
namespace {

// Formats with a magic number come before those that are known by their structure.
constexpr const Format* kFormats[] = {
    &native::kFormat,
    &torsh::kFormat,  // known exactly by its end, and may start with any magic number
    &torch::kTorch,   &torch::kArchive, &numpy::kNpy,  &numpy::kNpz,          &gguf::kFormat,
    &tfrs::kFormat,   &tvm::kTensor,    &tvm::kParams, &safetensors::kFormat,
};

}  // namespace

std::span<const Format* const> all() { return kFormats; }

const Format& named(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &Format::name);
  if (found != std::end(kFormats)) return **found;
  std::string names;
  for (const Format* format : kFormats) names += fmt::format("{}{}", names.empty() ? "" : ", ", format->name);
  fail(Code::kInvalidArgument, "there is no format called {}: choose one of {}", quote(name), names);
}

const Format* by_extension(std::string_view name) {
  const auto ends_with = [&](std::string_view extension) {
    return !extension.empty() && name.size() >= extension.size() &&
           std::ranges::equal(name.substr(name.size() - extension.size()), extension, {},
                              [](unsigned char c) { return std::tolower(c); });
  };
  for (const Format* format : kFormats) {
    if (std::ranges::any_of(format->extensions, ends_with)) return format;
  }
  return nullptr;
}

}  // namespace keg::formats
