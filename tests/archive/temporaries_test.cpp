#include "support/values.hpp"
#include "tensorkeg/archive.hpp"
#include "tensorkeg/message.hpp"

namespace keg::test {
namespace {

// ASan fails these loops if any of them refers to a temporary that is gone.
TEST(Temporaries, CanBeLoopedOver) {
  const std::string text(100, 'a');
  const Value tree = Map{{"v", List{1, 2, 3}},
                         {"m", Map{{"inner", List{4, 5}}}},
                         {"r", Record{"type", List{6}}},
                         {"text", text},
                         {"bytes", Bytes(50, std::byte{2})},
                         {"w", tensor_of<std::int32_t>({7, 8}, {1, 2})}};
  Bytes bytes;
  save(bytes, tree, {.metadata = Map{{"numbers", List{9}}}});
  const Archive archive = open(bytes);
  std::vector<std::int64_t> seen;
  for (auto& item : archive.at("v").as_list()) seen.push_back(item.as_int());
  for (auto& entry : archive.at("m").as_map()) seen.push_back(std::ssize(entry.key.text()));
  for (auto& item : archive.at("m")["inner"].as_list()) seen.push_back(item.as_int());
  for (auto& item : archive.at("m").at("inner").as_list()) seen.push_back(item.as_int());
  for (auto& item : archive.at("m").as_map()["inner"].as_list()) seen.push_back(item.as_int());
  for (auto& item : archive.at("r").as_record().value.as_list()) seen.push_back(item.as_int());
  for (const std::int64_t size : archive.at("w").as_tensor().shape()) seen.push_back(size);
  for (const std::int32_t value : archive.read("w").values<std::int32_t>()) seen.push_back(value);
  for (auto& item : open(bytes).metadata()["numbers"].as_list()) seen.push_back(item.as_int());
  EXPECT_EQ(seen, (std::vector<std::int64_t>{1, 2, 3, 5, 4, 5, 4, 5, 4, 5, 6, 1, 2, 7, 8, 9}));

  std::uint64_t sum = 0;
  for (const char letter : archive.at("text").as_string()) sum += letter == 'a' ? 1 : 0;
  for (const std::byte byte : archive.at("bytes").as_bytes()) sum += static_cast<int>(byte);
  for (const std::byte byte : archive.read("w").bytes()) sum += static_cast<int>(byte);
  EXPECT_EQ(sum, 100 + 100 + 15);

  Bytes joined;
  for (const auto buffer : Message(tree).buffers()) joined.insert(joined.end(), buffer.begin(), buffer.end());
  EXPECT_EQ(load(joined), tree);
}

}  // namespace
}  // namespace keg::test
