// Files that earlier releases wrote must open for ever.
#include "archive/samples.hpp"
#include "formats/keg/specimen.hpp"

namespace keg::test {
namespace {

TEST(KegGolden, Version1FilesOpenWhole) {
  const Value base = open(golden("keg/v1/plain.keg")).tree();
  for (const std::string name : {"plain", "compressed", "streamed", "message", "delta"}) {
    SCOPED_TRACE(name);
    const Archive file = open(golden("keg/v1/" + name + ".keg"), {.base = base});
    const Value want = v1::specimen(name == "delta");
    const Value found = read(file.tree());
    EXPECT_EQ(found, want);
    EXPECT_EQ(file.metadata(), v1::metadata());
    EXPECT_EQ(found["tied"].as_tensor().attributes(), want["tied"].as_tensor().attributes());
    EXPECT_EQ(found["tied"].as_tensor().is_tied_to(found["weights"].as_tensor()), name != "streamed");
    EXPECT_EQ(file.verify().unchecked_tensors, 0);
  }
}

TEST(KegGolden, TheWriterStillGivesTheSameBytes) {
  EXPECT_TRUE(saved(v1::specimen(), {.metadata = v1::metadata()}) == read_file(golden("keg/v1/plain.keg")));
}

TEST(KegGolden, TheFirstNoteInSafetensorsIsStillChecked) {
  const Archive file = open(golden("keg/v1/note.safetensors"));
  EXPECT_EQ(read(file.tree()), Value(Map{{"weights", v1::weights(false)}, {"tied", v1::weights(false)}}));
  EXPECT_TRUE(file.metadata().is_null());
  EXPECT_EQ(file.verify().tensors, 1);
  EXPECT_EQ(file.verify().unchecked_tensors, 0);
}

}  // namespace
}  // namespace keg::test
