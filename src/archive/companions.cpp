#include "archive/companions.hpp"

#include <algorithm>

namespace keg::archive {
namespace {

// Only these travel. A folder may also hold tokens, training arguments and code.
constexpr std::string_view kCompanionNames[] = {"config.json",
                                                "generation_config.json",
                                                "tokenizer.json",
                                                "tokenizer_config.json",
                                                "special_tokens_map.json",
                                                "added_tokens.json",
                                                "vocab.json",
                                                "vocab.txt",
                                                "merges.txt",
                                                "normalizer.json",
                                                "tekken.json",
                                                "tokenizer.model",
                                                "spiece.model",
                                                "spm.model",
                                                "sentencepiece.bpe.model",
                                                "source.spm",
                                                "target.spm",
                                                "chat_template.jinja",
                                                "chat_template.json",
                                                "preprocessor_config.json",
                                                "processor_config.json",
                                                "video_preprocessor_config.json"};

constexpr std::pair<DType::Id, std::string_view> kConfigDtypes[] = {{DType::kF16, "\"float16\""},
                                                                    {DType::kBF16, "\"bfloat16\""},
                                                                    {DType::kF32, "\"float32\""},
                                                                    {DType::kF64, "\"float64\""}};

// The rest of the text stays as it is. Inside a JSON string these quotes would have backslashes.
void set_config_dtype(std::string& config, DType dtype) {
  const auto* wanted =
      std::ranges::find(kConfigDtypes, dtype.id(), [](const auto& row) { return row.first; });
  if (wanted == std::end(kConfigDtypes)) return;
  for (const std::string_view key : {"\"dtype\"", "\"torch_dtype\""}) {
    for (std::size_t at = 0; (at = config.find(key, at)) != std::string::npos;) {
      at = std::min(config.find_first_not_of(" \t\r\n:", at + key.size()), config.size());
      for (const auto& [id, word] : kConfigDtypes) {
        if (config.compare(at, word.size(), word) == 0) config.replace(at, word.size(), wanted->second);
      }
    }
  }
}

}  // namespace

std::vector<Companion> companions_of(const sets::File& weights, std::optional<DType> dtype,
                                     const Limits& limits) {
  if (!weights.location) return {};
  const std::string_view path = weights.location->name();
  const std::string_view file = path.substr(path.rfind('/') + 1);
  if (!file.starts_with("model.") && !file.starts_with("pytorch_model.")) return {};

  std::vector<std::optional<Companion>> found(std::size(kCompanionNames));
  sets::for_each_shard(*weights.location, found.size(), 0, [&](std::size_t i) {
    const io::ReaderPtr reader = store::try_open(weights.location->sibling(kCompanionNames[i]));
    if (!reader) return;
    std::string text = store::text_of(*reader, limits);
    if (dtype && kCompanionNames[i] == "config.json") set_config_dtype(text, *dtype);
    found[i] = Companion{std::string(kCompanionNames[i]), std::move(text), reader->audience()};
  });
  std::vector<Companion> companions;
  for (std::optional<Companion>& one : found) {
    if (one) companions.push_back(std::move(*one));
  }
  return companions;
}

}  // namespace keg::archive
