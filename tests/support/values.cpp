#include "support/values.hpp"

#include <cstring>

#include "core/tensor.hpp"
#include "core/text.hpp"
#include "support/files.hpp"

namespace keg {

void PrintTo(const Tensor& tensor, std::ostream* out) {
  *out << describe(tensor);
  if (!tensor.is_lazy() && tensor.byte_size() <= 64) *out << " " << test::to_hex(tensor.clone().bytes());
}

void PrintTo(const Value& value, std::ostream* out) {
  for_each_leaf(value, [&](const Path& path, const Value& leaf) {
    *out << "\n  " << describe(path) << ": " << to_string(leaf.kind()) << " ";
    if (leaf.is_tensor()) PrintTo(leaf.as_tensor(), out);
    if (leaf.kind() == Value::Kind::kString) *out << quote(leaf.as_string());
    if (leaf.kind() == Value::Kind::kInt && !leaf.is_big_int()) *out << leaf.as_int();
    if (leaf.kind() == Value::Kind::kFloat) *out << leaf.as_float();
    if (leaf.kind() == Value::Kind::kBool) *out << leaf.as_bool();
  });
}

namespace test {

Tensor random_tensor(DType dtype, Shape shape, std::uint64_t seed) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  std::byte* data = tensor.data();
  const std::uint64_t size = tensor.byte_size();
  const std::uint64_t mask = dtype == DType::kBool ? 0x0101010101010101 : ~std::uint64_t{0};
  for (std::uint64_t at = 0; at < size; at += 8) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    const std::uint64_t bits = (seed ^ seed >> 29) & mask;
    std::memcpy(data + at, &bits, size - at < 8 ? size - at : 8);
  }
  return tensor;
}

testing::AssertionResult fails(const std::function<void()>& call, Code code,
                               std::initializer_list<std::string_view> words) {
  try {
    call();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.code() != code) {
      return testing::AssertionFailure() << "code " << static_cast<int>(error.code()) << ": " << message;
    }
    for (const std::string_view word : words) {
      if (message.find(word) == std::string_view::npos) {
        return testing::AssertionFailure() << "no \"" << word << "\" in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace test
}  // namespace keg
