#include "cli/selection.hpp"

#include <algorithm>
#include <charconv>

#include "cli/elements.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::cli {
namespace {

// What one checksum covers, and so the least that a read costs.
constexpr std::uint64_t kPieceBytes = 256 << 10;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size();) {
    std::string_view part = text.substr(start, text.find(separator, start) - start);
    start += part.size() + 1;
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    parts.push_back(part.substr(0, part.find_last_not_of(' ') + 1));
  }
  return parts;
}

[[noreturn]] void fail_to_parse(std::string_view text) {
  throw Error(
      Code::kInvalidArgument,
      fmt::format("'{}' is neither an index nor start:stop:step, as in [0, 2:8, ::-1]", printable(text)));
}

std::optional<std::int64_t> parse_position(std::string_view text) {
  if (text.empty()) return std::nullopt;
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) fail_to_parse(text);
  return number;
}

SubscriptPart parse_part(std::string_view text) {
  if (text == "...") return Ellipsis{};
  std::vector<std::string_view> parts = split(text, ':');
  if (text.empty() || parts.size() > 3) fail_to_parse(text);
  if (parts.size() == 1) return parse_position(text).value();
  parts.resize(3);
  return Slice{parse_position(parts[0]), parse_position(parts[1]), parse_position(parts[2]).value_or(1)};
}

}  // namespace

Selection::Selection(const Tensor& tensor, std::string_view subscript)
    : tensor_(tensor),
      unit_(is_numeric(tensor.dtype()) ? 1 : tensor.dtype().block_elements()),
      pieces_(tensor, kPieceBytes) {
  Shape sizes = tensor.shape();
  if (unit_ != 1) sizes.back() /= unit_;
  std::vector<std::string_view> parts = split(subscript, ',');
  if (parts.back().empty()) parts.pop_back();
  std::vector<SubscriptPart> parsed(parts.size());
  std::ranges::transform(parts, parsed.begin(), parse_part);
  Picked picked = pick(sizes, parsed);
  axes_ = std::move(picked.axes);
  shape_ = std::move(picked.shape);
}

void Selection::expect_all() {
  if (tensor_.is_dense() || unit_ != 1) return;
  // Row after row of a strided tensor would read the same bytes again and again.
  std::vector<Slice> slices;
  for (Axis& axis : axes_) {
    slices.push_back(axis.slice());
    axis = {.size = axis.count, .kept = axis.kept};
  }
  tensor_ = read(tensor_.slice(slices)).as_tensor();
  if (!tensor_.is_dense()) tensor_ = tensor_.clone();
  pieces_ = Pieces(tensor_, kPieceBytes);
}

Value Selection::at(const Shape& index) {
  std::vector<Slice> slices;
  std::uint64_t position = 0;
  auto next = index.begin();
  for (const Axis& axis : axes_) {
    const std::int64_t place = axis.start + (axis.kept ? *next++ * axis.step : 0);
    position = position * axis.size + place;
    if (!tensor_.is_dense()) slices.push_back({place, place + 1});
  }
  if (!tensor_.is_dense()) {
    if (unit_ != 1) slices.back() = {*slices.back().start * unit_, *slices.back().stop * unit_};
    return element(buffer_.read(tensor_.slice(slices)), 0);
  }
  const std::uint64_t per_piece = pieces_.elements() / unit_;
  if (piece_data_ == nullptr || piece_number_ != position / per_piece) {
    piece_number_ = position / per_piece;
    piece_data_ = buffer_.read(pieces_.piece(tensor_, piece_number_));
  }
  return element(piece_data_, position % per_piece);
}

Value Selection::element(const std::byte* data, std::uint64_t position) const {
  const DType type = dtype();
  if (!is_numeric(type)) {
    return Bytes(data + position * type.block_bytes(), data + (position + 1) * type.block_bytes());
  }
  long double parts[2] = {};
  decode(type, data, position, 1, parts);
  if (is_complex(type)) return Value::tuple({static_cast<double>(parts[0]), static_cast<double>(parts[1])});
  return type == DType::kBool ? Value(parts[0] != 0) : number_value(type, parts[0]);
}

}  // namespace keg::cli
