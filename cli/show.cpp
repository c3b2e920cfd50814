#include <algorithm>
#include <cmath>

#include "cli/commands.hpp"
#include "cli/elements.hpp"
#include "cli/inputs.hpp"
#include "cli/json.hpp"
#include "cli/listing.hpp"
#include "cli/selection.hpp"
#include "cli/terminal.hpp"
#include "cli/values.hpp"

namespace keg::cli {
namespace {

// As in NumPy: a larger selection shows only the edges of each dimension.
constexpr std::uint64_t kMostShownWhole = 1000;
constexpr std::int64_t kEdge = 3;
// Edges alone do not shorten a tensor with many small dimensions.
constexpr std::uint64_t kMostShown = 10'000;
constexpr std::size_t kLineWidth = 100;

std::string real_text(double number, DType dtype) {
  if (std::isnan(number) || dtype == DType::kF64 || dtype == DType::kC128) return float_text(number);
  if (dtype == DType::kF32 || dtype == DType::kC64) return fmt::format("{}", static_cast<float>(number));
  return fmt::format("{:.5g}", number);  // Enough to tell any two 16-bit floats apart.
}

std::string element_text(const Value& element, DType dtype) {
  if (element.kind() == Value::Kind::kFloat) return real_text(element.as_float(), dtype);
  if (element.kind() != Value::Kind::kTuple) return value_text(element, kWhole);
  const std::string imaginary = real_text(element.as_list()[1].as_float(), dtype);
  return real_text(element.as_list()[0].as_float(), dtype) + (imaginary[0] == '-' ? "" : "+") + imaginary +
         'j';
}

// Lays elements out in nested brackets. A first walk, which prints nothing, finds the columns' width.
class GridPrinter {
 public:
  GridPrinter(Selection& selection, bool shortened) : selection_(selection), shortened_(shortened) {}

  void print() {
    left_ = shortened_ ? kMostShown : kMostShownWhole;
    walk();
    measuring_ = false;
    left_ = shortened_ ? kMostShown : std::numeric_limits<std::uint64_t>::max();
    walk();
    emit("\n");
  }

 private:
  void walk() {
    const std::size_t depth = index_.size();
    if (depth == selection_.shape().size()) {
      const std::string text = element_text(selection_.at(index_), selection_.dtype());
      if (measuring_) width_ = std::max(width_, text.size());
      --left_;
      return emit(fmt::format("{:>{}}", text, width_));
    }
    const std::int64_t size = selection_.shape()[depth];
    emit("[");
    for (std::int64_t i = 0; i < size; ++i) {
      if (i != 0) separate(depth);
      if (left_ == 0 || (shortened_ && i == kEdge && size > 2 * kEdge)) {
        emit("...");
        if (left_ == 0) break;
        i = size - kEdge - 1;
        continue;
      }
      index_.push_back(i);
      walk();
      index_.pop_back();
    }
    emit("]");
  }

  void separate(std::size_t depth) {
    const std::size_t inner = selection_.shape().size() - depth - 1;
    if (inner == 0 && column_ + width_ + 3 <= kLineWidth) return emit(", ");
    emit(inner > 1 ? ",\n\n" : ",\n");
    column_ = 0;
    emit(std::string(depth + 1, ' '));
  }

  void emit(std::string_view text) {
    if (measuring_) return;
    write_output(text);
    column_ += text.size();
  }

  Selection& selection_;
  bool shortened_;
  bool measuring_ = true;
  Shape index_;
  std::uint64_t left_ = 0;
  std::size_t width_ = 0;
  std::size_t column_ = 0;
};

void write_elements(Json& json, Selection& selection, Shape& index) {
  if (index.size() == selection.shape().size()) {
    json.value(selection.at(index));
    return;
  }
  const std::int64_t size = selection.shape()[index.size()];
  json.begin_array();
  for (index.push_back(0); index.back() < size; ++index.back()) write_elements(json, selection, index);
  index.pop_back();
  json.end_array();
}

void show_tensor(const Request& request, const Path& path, Selection selection) {
  const Shape& shape = selection.shape();
  std::uint64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  const bool shortened = count > kMostShownWhole && !request.all && !request.json;
  if (!shortened && count != 0) selection.expect_all();

  if (request.json) {
    Json json;
    json.begin_object().name_and_path(request.path, path).field("dtype", selection.dtype().name());
    json.field("shape", List(shape.begin(), shape.end())).key("value");
    if (Shape index; count != 0) {
      write_elements(json, selection, index);
    } else {
      json.value(List());
    }
    return json.end_object().finish();
  }
  const bool blocks = selection.dtype().family() == DType::Family::kQuantised;
  if (count != 0) static_cast<void>(selection.at(Shape(shape.size())));  // Fail before the title, if at all.
  print("{}{} {}{}\n", request.path.empty() ? "" : printable(request.path) + ": ", selection.dtype().name(),
        to_string(shape), blocks ? " blocks" : "");
  if (count == 0) return print("[]\n");
  GridPrinter(selection, shortened).print();
}

void show_value(const Request& request, const Archive& archive, const Path& path, const Value& value) {
  if (request.json) {
    Json().begin_object().name_and_path(request.path, path).field("value", value).end_object().finish();
  } else if (is_item(value)) {
    print("{}\n", value_text(value, kWhole));
  } else {
    print("{}: {}\n", path.empty() ? file_text(request.file) : printable(request.path), type_text(value));
    print_items(items_of(archive.tree(), path));
  }
}

}  // namespace

Status show(const Request& request) {
  const Archive archive = open_input(request.file, request.format, read_options(request));
  const std::string_view text = request.path;
  // Brackets at the end are a slice, unless they are part of a name.
  std::optional<Path> path = find_path(archive, text);
  std::string_view subscript;
  if (const std::size_t open = text.rfind('['); !path && text.ends_with(']') && open != std::string::npos) {
    path = find_path(archive, text.substr(0, open));
    subscript = text.substr(open + 1, text.size() - open - 2);
  }
  if (!path) fail_to_find(archive, file_text(request.file), text);

  const Value value = archive.at(*path);
  if (content(value).is_tensor()) {
    show_tensor(request, *path, Selection(content(value).as_tensor(), subscript));
  } else if (subscript.empty()) {
    show_value(request, archive, *path, value);
  } else {
    throw Error(Code::kInvalidArgument,
                fmt::format("{} is no tensor, so it cannot be sliced; an item of a list is named like list.0",
                            exact_name(*path)));
  }
  return Status::kGood;
}

}  // namespace keg::cli
