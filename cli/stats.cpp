#include <algorithm>

#include "cli/commands.hpp"
#include "cli/elements.hpp"
#include "cli/inputs.hpp"
#include "cli/json.hpp"
#include "cli/listing.hpp"
#include "cli/summary.hpp"
#include "cli/terminal.hpp"
#include "cli/values.hpp"

namespace keg::cli {
namespace {

struct Row {
  const Item* item;
  std::optional<std::size_t> summary;  // None for a type that is not numeric.
};

std::string sparkline(const Histogram& histogram) {
  constexpr const char* kBars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const std::uint64_t tallest = std::ranges::max(histogram);
  std::string line;
  for (const std::uint64_t count : histogram) line += count == 0 ? " " : kBars[count * 7 / tallest];
  return line;
}

std::string bound_text(DType dtype, long double number) {
  if (is_integer(dtype)) return integer_text(number_value(dtype, number));
  return fmt::format("{:.5g}", static_cast<double>(number));
}

void print_stats_text(const Request& request, const std::vector<Row>& rows,
                      const std::vector<Summary>& summaries) {
  Table table(
      {"TENSOR", "DTYPE", "SHAPE", ">MIN", ">MAX", ">MEAN", ">STD", ">NAN", ">INF", "HISTOGRAM", "NOTES"});
  std::uint64_t with_nan = 0;
  std::uint64_t with_inf = 0;
  for (const Row& row : rows) {
    const DType dtype = row.item->tensor()->dtype();
    std::vector<std::string> cells = {row.item->name, dtype.name(), to_string(row.item->tensor()->shape())};
    if (!row.summary) {
      cells.resize(10);
      cells.emplace_back("not decoded");
      table.add(std::move(cells));
      continue;
    }
    const auto& [moments, histogram] = summaries[*row.summary];
    if (moments.finite != 0) {
      cells.insert(cells.end(), {bound_text(dtype, moments.min), bound_text(dtype, moments.max),
                                 fmt::format("{:.5g}", static_cast<double>(moments.mean)),
                                 fmt::format("{:.5g}", moments.standard_deviation())});
    }
    cells.resize(7, "-");
    cells.insert(cells.end(),
                 {count_text(moments.nan), count_text(moments.inf),
                  moments.finite != 0 ? sparkline(histogram) : "", is_complex(dtype) ? "of magnitudes" : ""});
    table.add(std::move(cells));
    with_nan += moments.nan != 0 ? 1 : 0;
    with_inf += moments.inf != 0 ? 1 : 0;
  }
  print("{}: {}, {} with NaN, {} with Inf\n", file_text(request.file), count_text(rows.size(), "tensor"),
        count_text(with_nan), count_text(with_inf));
  table.print();
}

void write_summary(Json& json, DType dtype, const Summary& summary) {
  const auto& [moments, histogram] = summary;
  const bool any = moments.finite != 0;
  json.field("min", any ? number_value(dtype, moments.min) : Value())
      .field("max", any ? number_value(dtype, moments.max) : Value())
      .field("mean", any ? Value(static_cast<double>(moments.mean)) : Value())
      .field("std", any ? Value(moments.standard_deviation()) : Value())
      .field("nan", moments.nan)
      .field("inf", moments.inf)
      .field("histogram", List(histogram.begin(), histogram.end()));
}

void print_stats_json(const Request& request, const std::vector<Row>& rows,
                      const std::vector<Summary>& summaries) {
  Json json;
  json.begin_object().field("file", Location::name_of(request.file)).key("tensors").begin_array();
  for (const auto& [item, summary] : rows) {
    const Tensor& tensor = *item->tensor();
    json.begin_object().name_and_path(item->name, item->path).dtype_and_shape(tensor);
    json.field("elements", tensor.element_count());
    if (summary) write_summary(json, tensor.dtype(), summaries[*summary]);
    json.end_object();
  }
  json.end_array().end_object().finish();
}

}  // namespace

Status stats(const Request& request) {
  const Archive archive = open_input(request.file, request.format, read_options(request));
  const std::optional<Path> under = find_path(archive, request.path);
  std::vector<Item> items = items_of(archive.tree(), under.value_or(Path()));
  if (!under) {
    // A flat file has no containers, so there a name takes in all that continue it.
    std::erase_if(items, [&](const Item& item) { return !item.name.starts_with(request.path + '.'); });
    if (items.empty()) fail_to_find(archive, file_text(request.file), request.path);
  }
  std::erase_if(items, [](const Item& item) { return item.tensor() == nullptr; });

  const std::vector<std::size_t> first = first_ties(items);
  std::vector<Tensor> numeric;
  std::vector<Row> rows;
  for (std::size_t i = 0; i < items.size(); ++i) {
    rows.push_back({&items[i], first[i] != i ? rows[first[i]].summary : std::nullopt});
    if (first[i] != i || !is_numeric(items[i].tensor()->dtype())) continue;
    rows.back().summary = numeric.size();
    numeric.push_back(*items[i].tensor());
  }
  (request.json ? print_stats_json : print_stats_text)(request, rows, summarise(numeric, request.threads));
  return Status::kGood;
}

}  // namespace keg::cli
