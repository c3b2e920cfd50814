#include "tensorkeg/mapping.hpp"

#include <fstream>

#include "support/faults.hpp"
#include "support/files.hpp"
#include "support/map_store.hpp"
#include "support/values.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/sharded.hpp"

namespace keg::test::mapping {
namespace {

// The file that an address is mapped from, if any.
std::string file_behind(const void* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::uintptr_t begin = std::stoull(line, nullptr, 16);
    const std::uintptr_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    const auto at = reinterpret_cast<std::uintptr_t>(address);
    if (begin <= at && at < end) return line.substr(std::min(line.find('/'), line.size()));
  }
  return {};
}

Bytes bytes_at(const Extent& extent) {
  const Bytes file = read_file(extent.file);
  const auto found = std::span(file).subspan(extent.offset, extent.size);
  return {found.begin(), found.end()};
}

Bytes bytes_in(const Tensor& tensor) { return {tensor.bytes().begin(), tensor.bytes().end()}; }

Tensor zeros(std::int64_t count) {
  const Tensor tensor = Tensor::empty(DType::kF32, {count});
  std::ranges::fill(tensor.values<float>(), 0.0F);
  return tensor;
}

TEST(Mapping, GivesTheFilesOwnBytesAndTheirPlaceInEachFormat) {
  const TempDir folder;
  const Tensor weight = random_tensor(DType::kF32, {300, 301});
  const Value state = Map{{"bias", random_tensor(DType::kF16, {8})}, {"weight", weight}};
  for (const char* name : {"a.keg", "a.safetensors", "a.pt", "a.gguf", "a.npz"}) {
    SCOPED_TRACE(name);
    const std::string path = std::filesystem::canonical(folder.path()) / name;
    save(path, state, {.durable = false});
    const Value mapped = map_or_fail(open(path).tree());
    EXPECT_EQ(mapped["weight"], state["weight"]);
    EXPECT_EQ(file_behind(mapped["bias"].as_tensor().data()), path);
    EXPECT_EQ(file_behind(mapped["weight"].as_tensor().data()), path);

    const Tensor lazy = open(path).at("weight").as_tensor();
    EXPECT_EQ(extent_of(lazy).file, path);
    EXPECT_TRUE(bytes_at(extent_of(lazy)) == bytes_in(weight));
    EXPECT_TRUE(bytes_at(extent_of(lazy.slice({{7, 9}}))) == bytes_in(weight.slice({{7, 9}})));
    EXPECT_EQ(map_or_fail(lazy.slice({{}, {3, 5}})), Value(weight.slice({{}, {3, 5}})));
    EXPECT_FAILS(extent_of(lazy.slice({{}, {3, 5}})), Code::kUnsupported, path, "\"weight\"", "strides");
    EXPECT_FAILS(map_or_fail(lazy.slice({{.step = -1}})), Code::kUnsupported, "\"weight\"", "strides");
  }
}

TEST(Mapping, KeepsTiesPlainValuesAndEmptyTensorsAndChecksTheBytes) {
  const Tensor weight = random_tensor(DType::kU8, {1000});
  const Value state = Map{{"a", weight}, {"b", weight}, {"none", Tensor()}, {"step", 3}};
  Bytes file;
  save(file, state);
  const Value mapped = map_or_fail(open(file).tree());
  EXPECT_EQ(mapped, state);
  const Extent extent = extent_of(open(file).at("b").as_tensor());
  EXPECT_EQ(mapped["a"].as_tensor().data(), file.data() + extent.offset);
  EXPECT_TRUE(mapped["a"].as_tensor().is_tied_to(mapped["b"].as_tensor()));
  EXPECT_EQ(extent_of(open(file).at("none").as_tensor()).size, 0U);

  file[extent.offset + 999] ^= std::byte{1};
  EXPECT_FAILS(map_or_fail(open(file).tree()), Code::kCorrupt, "\"a\"", "crc32c");
  EXPECT_FALSE(map_or_fail(open(file).tree(), {.verify = false}) == state);
  EXPECT_FAILS(map_or_fail(state), Code::kInvalidArgument, "not in a file");
  EXPECT_FAILS(extent_of(weight), Code::kInvalidArgument, "not in a file");
}

TEST(Mapping, RefusesWhatIsNotStoredAsItIs) {
  const Value state = Map{{"w", zeros(100'000)}};
  Value changed = Map{{"w", zeros(100'000)}};
  changed["w"].as_tensor().values<float>()[5] = 1;
  const auto saved = [](const Value& tree, const WriteOptions& options) {
    Bytes file;
    save(file, tree, options);
    return file;
  };
  const std::string big_endian = "{'descr': '>i2', 'fortran_order': False, 'shape': (1,)}";
  Bytes npy = from_hex("934e554d50590100" + to_hex(Bytes{std::byte(big_endian.size()), {}}) +
                       to_hex(std::as_bytes(std::span(big_endian))) + "0001");
  const std::pair<Bytes, const char*> cases[] = {
      {saved(state, {.compression = Compression::kAuto}), "compressed"},
      {saved(changed, {.base = state}), "delta"},
      {saved(state, {.format = "npz", .compression = Compression::kAuto}), "inflated"},
      {saved(state["w"], {.format = "torsh", .compression = Compression::kAuto}), "inflated"},
      {npy, "big-endian"}};
  for (const auto& [file, cause] : cases) {
    const Value tree = open(file).tree();
    EXPECT_FAILS(map_or_fail(tree), Code::kUnsupported, "<memory>: ", "cannot be mapped", cause);
    EXPECT_FAILS(extent_of((tree.is_tensor() ? tree : tree["w"]).as_tensor()), Code::kUnsupported, cause);
  }
}

TEST(Mapping, NamesTheShardOfAWholeTensorAndRefusesOneInPieces) {
  const TempDir folder;
  const Tensor half = random_tensor(DType::kF32, {4});
  publish_shards(folder.path(), {save_shard(folder.path(), 0, {{"cut", half, {8}, {0}}}),
                                 save_shard(folder.path(), 1, {{"cut", half, {8}, {4}}, {"whole", half}})});
  const Archive sharded = open(folder.path());
  EXPECT_TRUE(bytes_at(extent_of(sharded.at("whole").as_tensor())) == bytes_in(half));
  EXPECT_EQ(map_or_fail(sharded.at("whole")), Value(half));
  EXPECT_FAILS(map_or_fail(sharded.tree()), Code::kUnsupported, "\"cut\"", "merged");
  EXPECT_FAILS(extent_of(sharded.at("cut").as_tensor()), Code::kUnsupported, "merged");
}

TEST(Mapping, RefusesWhatOnlyACopyCouldGiveButKnowsItsPlace) {
  const TempDir folder;
  const Tensor weight = random_tensor(DType::kF32, {4});
  save(folder / "a.params", Map{{"w", weight}});
  const Tensor odd = open(folder / "a.params").at("w").as_tensor();
  EXPECT_FAILS(map_or_fail(odd), Code::kUnsupported, "\"w\"", "not aligned to 4 bytes");
  EXPECT_TRUE(bytes_at(extent_of(odd)) == bytes_in(weight));

  const Location remote(std::make_shared<MapStore>(), "a.keg");
  save(remote, weight);
  EXPECT_FAILS(map_or_fail(open(remote).tree()), Code::kUnsupported, "not a local file");
  EXPECT_EQ(extent_of(open(remote).tree().as_tensor()).offset, 32U);

  save(folder / "a.keg", weight);
  const Archive file = open(folder / "a.keg");
  const Faults refusing([](const Faults::Call& call) { return call.name == "mmap" ? ENOMEM : 0; });
  EXPECT_EQ(load(folder / "a.keg", {.mmap = true}), Value(weight));
  EXPECT_FAILS(map_or_fail(file.tree()), Code::kUnsupported, "refused a mapping");
}

}  // namespace
}  // namespace keg::test::mapping
