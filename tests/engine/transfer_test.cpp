#include "support/files.hpp"
#include "support/sizes.hpp"
#include "support/values.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::test {
namespace {

TEST(Transfer, NothingDependsOnWhereWindowsAndTasksEnd) {
  const TempDir folder;
  Value tree;
  for (const std::int64_t size :
       {0, 1, 4095, 4096, 4097, 16'383, 16'384, 262'143, 262'144, 262'145, 600'000}) {
    tree["t" + std::to_string(size)] = random_tensor(DType::kU8, {size}, size);
  }
  tree["strided"] = random_tensor(DType::kU16, {700, 300}).slice({{.step = -1}, {3, 290, 2}});
  for (const char* format : {"keg", "safetensors", "torch", "npz"}) {
    Bytes expected;
    save(expected, tree, {.format = format});
    const Value loaded = load(expected);
    for (const std::uint64_t size : {4 << 10, 12 << 10, 256 << 10, 260 << 10}) {
      SCOPED_TRACE(testing::Message() << format << " " << size);
      const WithSizes chosen({.page = sizes().page,
                              .task = size,
                              .window = size,
                              .least_direct_write = size,
                              .least_direct_read = size});
      save(folder / "file", tree, {.format = format, .threads = 3});
      // A durable save leaves the cache cold.
      EXPECT_EQ(load(folder / "file", {.threads = 3}), loaded);
      EXPECT_TRUE(read_file(folder / "file") == expected);
      EXPECT_EQ(load(folder / "file", {.mmap = true, .threads = 3}), loaded);
    }
  }
}

}  // namespace
}  // namespace keg::test
