#include "archive/companions.hpp"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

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

// Offers `edit` each string that a key has, quotes included. The rest of the text stays as it is. Inside a
// JSON string the key's quotes would have backslashes.
void edit_strings(std::string& config, std::string_view key, const std::function<void(std::string&)>& edit) {
  const std::string quoted = fmt::format("\"{}\"", key);
  for (std::size_t at = 0; (at = config.find(quoted, at)) != std::string::npos;) {
    at = std::min(config.find_first_not_of(" \t\r\n:", at + quoted.size()), config.size());
    const std::size_t end = config[at] == '"' ? config.find('"', at + 1) : std::string::npos;
    if (end == std::string::npos) continue;
    std::string value = config.substr(at, end + 1 - at);
    edit(value);
    config.replace(at, end + 1 - at, value);
  }
}

void update_config(std::string& config, const io::Reader& file, std::optional<DType> dtype,
                   const std::string& index) {
  rapidjson::StringBuffer name;
  rapidjson::Writer(name).String(index.data(), index.size());
  edit_strings(config, "transformers_weights", [&](std::string& value) { value = name.GetString(); });
  if (!dtype) return;
  edit_strings(config, "quant_method", [&](const std::string& method) {
    file.fail(
        Code::kUnsupported,
        "the model is quantised with {}, so a cast would give codes without their scales. Leave `dtype` out",
        printable(method));
  });
  const auto* wanted =
      std::ranges::find(kConfigDtypes, dtype->id(), [](const auto& row) { return row.first; });
  if (wanted == std::end(kConfigDtypes)) return;
  for (const std::string_view key : {"dtype", "torch_dtype"}) {
    edit_strings(config, key, [&](std::string& value) {
      if (std::ranges::any_of(kConfigDtypes, [&](const auto& row) { return row.second == value; }))
        value = wanted->second;
    });
  }
}

}  // namespace

bool is_companion_name(std::string_view name) { return std::ranges::count(kCompanionNames, name) != 0; }

std::vector<Companion> companions_of(const sets::File& weights, std::optional<DType> dtype,
                                     const std::string& index, const Limits& limits) {
  if (!weights.location) return {};
  const std::string_view path = weights.location->name();
  const std::string_view file = path.substr(path.rfind('/') + 1);
  if (!file.starts_with("model.") && !file.starts_with("pytorch_model.")) return {};

  std::vector<std::optional<Companion>> found(std::size(kCompanionNames));
  sets::for_each_shard(*weights.location, found.size(), 0, [&](std::size_t i) {
    const io::ReaderPtr reader = store::try_open(weights.location->sibling(kCompanionNames[i]));
    if (!reader) return;
    std::string text = store::text_of(*reader, limits);
    if (kCompanionNames[i] == "config.json") update_config(text, *reader, dtype, index);
    found[i] = Companion{std::string(kCompanionNames[i]), std::move(text), reader->audience()};
  });
  std::vector<Companion> companions;
  for (std::optional<Companion>& one : found) {
    if (one) companions.push_back(std::move(*one));
  }
  return companions;
}

}  // namespace keg::archive
