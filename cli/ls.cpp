#include "cli/commands.hpp"
#include "cli/inputs.hpp"
#include "cli/json.hpp"
#include "cli/listing.hpp"
#include "cli/terminal.hpp"
#include "cli/values.hpp"

namespace keg::cli {
namespace {

// Tied tensors count once in all but `tensors`.
struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t elements = 0;
  std::uint64_t bytes = 0;
  std::uint64_t stored_bytes = 0;
  bool is_delta = false;
};

Totals totals_of(const std::vector<Item>& items, const std::vector<std::size_t>& first) {
  Totals totals;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Tensor* tensor = items[i].tensor();
    if (tensor == nullptr) continue;
    ++totals.tensors;
    if (first[i] != i) continue;
    const Storage storage = storage_or_plain(*tensor);
    totals.elements += tensor->element_count();
    totals.bytes += tensor->byte_size();
    // A view gives the figure of its whole parent.
    totals.stored_bytes += std::min(storage.stored_bytes, tensor->byte_size());
    totals.is_delta = totals.is_delta || storage.needs_base;
  }
  return totals;
}

void write_tensor(Json& json, const Item& item, const Item& first) {
  const Tensor& tensor = *item.tensor();
  const Storage storage = storage_or_plain(tensor);
  const Attributes& attributes = tensor.attributes();
  Map metadata;
  for (const auto& [key, text] : attributes.metadata) metadata[key] = text;
  json.begin_object()
      .name_and_path(item.name, item.path)
      .dtype_and_shape(tensor)
      .field("bytes", tensor.byte_size())
      .field("stored_bytes", storage.stored_bytes)
      .field("codecs", List(storage.codecs.begin(), storage.codecs.end()))
      .field("checksum", storage.has_checksum)
      .field("tied_to", &first == &item ? Value() : Value(first.name))
      .field("requires_grad", attributes.requires_grad)
      .field("device", to_string(attributes.saved_on))
      .field("metadata", std::move(metadata))
      .end_object();
}

void print_json(const Request& request, const Archive& archive, const std::vector<Item>& items) {
  const std::vector<std::size_t> first = first_ties(items);
  const Totals totals = totals_of(items, first);
  Json json;
  json.begin_object()
      .field("file", Location::name_of(request.file))
      .field("format", archive.format())
      .field("elements", totals.elements)
      .field("bytes", totals.bytes)
      .field("stored_bytes", totals.stored_bytes)
      .field("delta", totals.is_delta);
  json.key("tensors").begin_array();
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].tensor() != nullptr) write_tensor(json, items[i], items[first[i]]);
  }
  json.end_array().key("values").begin_array();
  for (const Item& item : items) {
    if (item.tensor() != nullptr) continue;
    const Value& value = *item.value;
    const bool is_record = value.kind() == Value::Kind::kRecord;
    json.begin_object()
        .name_and_path(item.name, item.path)
        .field("type", is_meta_tensor(value) ? "meta tensor"
                       : is_record           ? std::string_view(value.as_record().type)
                                             : to_string(value.kind()))
        .field("value", value)
        .end_object();
  }
  json.end_array().field("metadata", archive.metadata().is_null() ? Value(Map()) : archive.metadata());
  json.end_object().finish();
}

void print_text(const Request& request, const Archive& archive, const std::vector<Item>& items) {
  const Totals totals = totals_of(items, first_ties(items));
  print("{}: {}{}, {}, {}, {}", file_text(request.file), archive.format(), totals.is_delta ? " delta" : "",
        count_text(totals.tensors, "tensor"), count_text(totals.elements, "element"),
        size_text(totals.bytes));
  if (totals.stored_bytes < totals.bytes) {
    print(", stored in {} ({})", size_text(totals.stored_bytes),
          percent_text(totals.stored_bytes, totals.bytes));
  }
  print("\n");
  print_items(items);
  if (archive.metadata().is_null()) return;
  Table metadata({"METADATA", "TYPE", "VALUE"});
  for (const auto& [key, value] : archive.metadata().as_map()) {
    metadata.add({printable(key.text()), type_text(value), value_text(value)});
  }
  metadata.print();
}

}  // namespace

Status ls(const Request& request) {
  if (is_series(request.file)) return list_series(request);
  const Archive archive = open_input(request.file, request.format, read_options(request));
  (request.json ? print_json : print_text)(request, archive, items_of(archive.tree()));
  return Status::kGood;
}

}  // namespace keg::cli
