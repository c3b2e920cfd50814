#include "sets/folder_names.hpp"

#include <algorithm>
#include <charconv>

#include "formats/format.hpp"
#include "formats/gguf/gguf.hpp"

namespace keg::sets {
namespace {

constexpr std::string_view kIndexMark = ".index.";
constexpr std::string_view kJson = ".json";

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return name.starts_with(start); });
}

}  // namespace

bool is_shard_name(std::string_view name) {
  constexpr std::string_view kStart = "shard-";
  constexpr std::string_view kEnd = ".keg";
  constexpr std::size_t kRandomDigits = 16;
  if (!name.starts_with(kStart) || !name.ends_with(kEnd)) return false;
  name = name.substr(kStart.size(), name.size() - kStart.size() - kEnd.size());
  const std::size_t dash = name.find_first_not_of("0123456789");
  return dash != 0 && dash != std::string_view::npos && name[dash] == '-' &&
         name.size() == dash + 1 + kRandomDigits &&
         name.find_first_not_of("0123456789abcdef", dash + 1) == std::string_view::npos;
}

bool is_rank_metadata_name(std::string_view name) {
  return name.starts_with("__") && name.ends_with(kTorchMetadataName);
}

bool is_index_name(std::string_view name) {
  return name.find(kIndexMark) != std::string_view::npos && name.ends_with(kJson);
}

std::vector<std::string> singles_of(std::string_view index) {
  const std::size_t mark = index.rfind(kIndexMark);
  const std::string plain(index.substr(0, mark));
  std::string_view variant = index.substr(mark + kIndexMark.size() - 1);
  variant.remove_suffix(kJson.size());
  if (variant.empty()) return {plain};
  return {plain, std::string(plain).insert(std::min(plain.rfind('.'), plain.size()), variant)};
}

// Programs also keep text and other data in .bin files.
bool is_named_as_tensors(std::string_view name) {
  return formats::by_extension(name) != nullptr ||
         (name.ends_with(".bin") &&
          starts_with_any(name, {"pytorch_model", "adapter_model", "diffusion_pytorch_model", "optimizer",
                                 "scheduler", "training_args"}));
}

bool is_training_state(std::string_view name) {
  // Those of the Trainer, accelerate and torchtune, with any rank after them, and DeepSpeed's.
  constexpr std::string_view kStems[] = {"optim",          "scheduler",   "lr_scheduler",  "scaler",
                                         "sampler",        "rng_state",   "random_states", "training_args",
                                         "training_state", "recipe_state"};
  std::string_view stem = name.substr(0, name.find('.'));
  stem = stem.substr(0, stem.find_last_not_of("0123456789_-") + 1);
  return std::ranges::count(kStems, stem) != 0 || stem.starts_with("optimizer") ||
         stem.ends_with("optim_states");
}

std::optional<Numbered> Numbered::of(std::string_view name) {
  constexpr std::size_t kDigits = 5;
  constexpr std::string_view kOf = "-of-";
  const std::size_t of = name.rfind(kOf);
  if (of == std::string_view::npos || of < kDigits || name.size() < of + kOf.size() + kDigits) return {};
  const auto number_at = [&](std::size_t at) {
    int number = 0;
    const char* end = name.data() + at + kDigits;
    return std::from_chars(name.data() + at, end, number).ptr == end ? number : -1;
  };
  const int number = number_at(of - kDigits);
  const int count = number_at(of + kOf.size());
  if (number < 1 || number > count) return {};
  return Numbered{std::string(name.substr(0, of - kDigits)), number, count,
                  std::string(name.substr(of + kOf.size() + kDigits))};
}

std::string Numbered::name(int other) const {
  return fmt::format("{}{:05}-of-{:05}{}", start, other, count, end);
}

bool is_gguf_part(std::string_view name) {
  return formats::by_extension(name) == &formats::gguf::kFormat && Numbered::of(name);
}

std::string first_part_of(const std::string& name) {
  return is_gguf_part(name) ? Numbered::of(name).value().name(1) : name;
}

bool stays_inside(const std::string& name) {
  return !name.empty() && name[0] != '/' && name.find('\0') == std::string::npos &&
         ("/" + name + "/").find("/../") == std::string::npos;
}

}  // namespace keg::sets
