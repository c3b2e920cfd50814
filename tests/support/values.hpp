#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <ostream>

#include "tensorkeg/error.hpp"
#include "tensorkeg/value.hpp"

namespace keg {

void PrintTo(const Tensor& tensor, std::ostream* out);
void PrintTo(const Value& value, std::ostream* out);

namespace test {

template <class T>
Tensor tensor_of(std::initializer_list<T> values, Shape shape) {
  return Tensor::borrow(std::span(values.begin(), values.size()), std::move(shape)).clone();
}

/// Random bits, the same for the same seed.
Tensor random_tensor(DType dtype, Shape shape, std::uint64_t seed = 1);

/// Whether `call` throws an Error with this code, and a message that holds all the `words`.
testing::AssertionResult fails(const std::function<void()>& call, Code code,
                               std::initializer_list<std::string_view> words = {});

}  // namespace test
}  // namespace keg

/// EXPECT_FAILS(load(path), Code::kCorrupt, "weight", "crc32c")
#define EXPECT_FAILS(expression, code, ...) \
  EXPECT_TRUE(::keg::test::fails([&] { static_cast<void>(expression); }, code, {__VA_ARGS__}))
