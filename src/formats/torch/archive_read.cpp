#include "core/tree.hpp"
#include "engine/read.hpp"
#include "formats/torch/archive.hpp"
#include "formats/torch/decoder.hpp"

namespace keg::formats::torch {
namespace {

using Kind = Value::Kind;

bool is_archive(const Value& value) {
  return value.kind() == Kind::kRecord && value.as_record().type == kOrderedDict &&
         value.as_record().value.kind() == Kind::kMap;
}

// GraphBolt writes the size as a tensor, and reads it as an integer. A lone integer 0 is taken for a number.
bool gives_size(const Value& value, std::int64_t size) {
  if (value.kind() == Kind::kInt) return size != 0 && value == Value(size);
  if (!value.is_tensor() || value.as_tensor().dtype() != DType::kI64 || !value.as_tensor().shape().empty())
    return false;
  std::int64_t stored = 0;
  try {
    engine::read_range(engine::streamable(value.as_tensor()), 0,
                       std::as_writable_bytes(std::span(&stored, 1)));
  } catch (const Error& error) {
    // Left as it is, the tensor gives this error when it is read, and the rest of the file stays readable.
    if (error.code() == Code::kCorrupt) return false;
    throw;
  }
  return stored == size;
}

Map join_string_vectors(Map keys) {
  constexpr std::string_view kSize = "/size";
  Map joined;
  for (auto entry = keys.begin(); entry != keys.end();) {
    auto& [key, value] = *entry++;
    if (is_archive(value))
      value.as_record().value = join_string_vectors(std::move(value.as_record().value.as_map()));
    if (key.text().ends_with(kSize)) {
      const std::string name = key.text().substr(0, key.text().size() - kSize.size());
      List strings;
      auto end = entry;
      for (; end != keys.end() && end->value.kind() == Kind::kString &&
             end->key.text() == fmt::format("{}/{}", name, strings.size());
           ++end) {
        strings.push_back(end->value);
      }
      if (keys.find(name) == nullptr && gives_size(value, std::ssize(strings))) {
        joined.insert(name, std::move(strings));
        entry = end;
        continue;
      }
    }
    joined.insert(key, std::move(value));
  }
  return joined;
}

}  // namespace

void finish_archive(Value& tree) {
  if (is_archive(tree)) tree = join_string_vectors(std::move(tree.as_record().value.as_map()));
}

}  // namespace keg::formats::torch
