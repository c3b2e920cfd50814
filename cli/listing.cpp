#include "cli/listing.hpp"

#include <algorithm>
#include <unordered_map>

#include "cli/inputs.hpp"
#include "cli/terminal.hpp"
#include "cli/values.hpp"

namespace keg::cli {
namespace {

void append(std::string& list, std::string_view separator, std::string_view word) {
  list.append(list.empty() ? "" : separator).append(word);
}

bool is_coded(const Storage& storage) {
  return std::ranges::any_of(storage.codecs, [](const std::string& codec) { return codec != "raw"; });
}

std::string notes_on(const Item& item) {
  const Attributes& attributes = item.tensor()->attributes();
  std::string notes;
  if (!item.value->is_tensor()) append(notes, ", ", type_text(*item.value));
  if (attributes.requires_grad) append(notes, ", ", "requires_grad");
  if (attributes.saved_on.type != Device::kCpu) append(notes, ", ", to_string(attributes.saved_on));
  for (const auto& [key, text] : attributes.metadata)
    append(notes, ", ", printable(key) + '=' + value_text(text));
  return notes;
}

}  // namespace

std::vector<std::size_t> first_ties(const std::vector<Item>& items) {
  std::unordered_map<Tensor, std::size_t, Tied, Tied> seen;
  std::vector<std::size_t> first(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Tensor* tensor = items[i].tensor();
    first[i] = tensor != nullptr && tensor->byte_size() != 0 ? seen.try_emplace(*tensor, i).first->second : i;
  }
  return first;
}

void print_items(const std::vector<Item>& items) {
  const std::vector<std::size_t> first = first_ties(items);
  const bool any_coded = std::ranges::any_of(items, [](const Item& item) {
    return item.tensor() != nullptr && is_coded(storage_or_plain(*item.tensor()));
  });
  Table tensors({"TENSOR", "DTYPE", "SHAPE", ">SIZE", "CODEC", ">RATIO", "NOTES"});
  Table values({"NAME", "TYPE", "VALUE"});
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Item& item = items[i];
    const Tensor* tensor = item.tensor();
    if (is_meta_tensor(*item.value)) {
      const List& parts = content(*item.value).as_list();
      const Value& dtype = content(parts[0]);
      values.add({item.name, "meta tensor",
                  (dtype.kind() == Value::Kind::kString ? printable(dtype.as_string()) : value_text(dtype)) +
                      ' ' + value_text(parts[1])});
      continue;
    }
    if (tensor == nullptr) {
      values.add({item.name, type_text(*item.value), value_text(*item.value)});
      continue;
    }
    std::string codecs;
    std::string ratio;
    if (any_coded && first[i] == i) {
      const Storage storage = storage_or_plain(*tensor);
      for (const std::string& codec : storage.codecs) append(codecs, "+", codec);
      ratio = percent_text(storage.stored_bytes, tensor->byte_size());
    }
    tensors.add({item.name, tensor->dtype().name(), to_string(tensor->shape()),
                 size_text(tensor->byte_size()), codecs, ratio,
                 first[i] == i ? notes_on(item) : "tied to " + items[first[i]].name});
  }
  tensors.print();
  values.print();
}

}  // namespace keg::cli
