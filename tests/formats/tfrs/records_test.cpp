#include <poll.h>
#include <unistd.h>

#include <sstream>

#include "core/text.hpp"
#include "io/descriptor.hpp"
#include "io/system.hpp"
#include "support/golden.hpp"
#include "tensorkeg/tfrs.hpp"

namespace keg::test {
namespace {

std::string record_bytes(const std::string& name) {
  return std::string(as_text(read_file(golden("tfrs/" + name + ".tfrs"))));
}

std::vector<tfrs::Record> all_records(const std::string& bytes, const tfrs::ReaderOptions& options = {}) {
  std::istringstream stream(bytes);
  tfrs::Reader reader(stream, options, "feed");
  std::vector<tfrs::Record> records;
  while (std::optional<tfrs::Record> record = reader.next()) records.push_back(std::move(*record));
  return records;
}

struct OpenPipe {
  OpenPipe() {
    int fds[2];
    if (::pipe(fds) != 0) throw std::runtime_error("pipe");
    out = io::Fd(fds[0]);
    in = io::Fd(fds[1]);
  }
  void put(std::string_view bytes) const { io::write_all(in.get(), as_bytes(bytes), "test"); }
  io::Fd out, in;
};

// A read that has to wait is cancelled, so a test fails where it would hang.
CancelCallback when_waiting(const OpenPipe& pipe) {
  return [&pipe] {
    pollfd ready{pipe.out.get(), POLLIN, 0};
    return ::poll(&ready, 1, 0) == 0;
  };
}

TEST(TfrsRecords, TheOriginalsFilesEndToEndAreReadAndWrittenOneByOne) {
  const List files = manifest_files("tfrs");
  std::string all;
  for (const Value& file : files) all += as_text(read_file(golden("tfrs/" + file["file"].as_string())));
  const std::vector<tfrs::Record> records = all_records(all);
  ASSERT_EQ(records.size(), files.size());

  std::ostringstream again;
  tfrs::Writer writer(again, {.checksum = false});
  for (std::size_t i = 0; i < files.size(); ++i) {
    const Value& meta = files[i]["meta"];
    const auto& [tensor, name] = records[i];
    EXPECT_EQ(tensor, listed_tensor(files[i]));
    EXPECT_EQ(name ? Value(*name) : Value(), meta.is_null() ? Value() : meta["name"]);
    const Value loaded = load(golden("tfrs/" + files[i]["file"].as_string()));
    EXPECT_EQ(tensor.attributes(), (name ? loaded[*name] : loaded).as_tensor().attributes());
    writer.write(tensor, name);
  }
  EXPECT_EQ(again.str(), all);
}

TEST(TfrsRecords, ARecordArrivesWhileThePipeStaysOpen) {
  OpenPipe pipe;
  tfrs::Reader reader(Descriptor{pipe.out.get()}, {.cancelled = when_waiting(pipe)});
  tfrs::Writer writer(Descriptor{pipe.in.get()});
  for (int i = 0; i < 3; ++i) {
    EXPECT_FAILS(reader.next(), Code::kCancelled);
    const Tensor sent = random_tensor(DType::kBF16, {i, 5}, i);
    writer.write(sent, "grad");
    const tfrs::Record got = reader.next().value();
    EXPECT_EQ(got.tensor, sent);
    EXPECT_EQ(got.name, "grad");
  }
  // Only what follows tells that a record has no META.
  writer.write(tensor_of({1, 2}, {2}));
  writer.write(tensor_of({3}, {}));
  EXPECT_EQ(reader.next().value().tensor, tensor_of({1, 2}, {2}));
  pipe.in = io::Fd();
  EXPECT_EQ(reader.next().value().tensor, tensor_of({3}, {}));
  EXPECT_FALSE(reader.next());
}

TEST(TfrsRecords, WithoutWaitingForMetaOneThatComesIsAnError) {
  const OpenPipe pipe;
  tfrs::Reader reader(Descriptor{pipe.out.get()}, {.wait_for_meta = false, .cancelled = when_waiting(pipe)});
  pipe.put(record_bytes("f32_2x3"));
  EXPECT_EQ(reader.next().value().tensor.shape(), (Shape{2, 3}));
  pipe.put(record_bytes("f32_meta"));
  EXPECT_EQ(reader.next().value().tensor.shape(), (Shape{2, 2}));
  EXPECT_FAILS(reader.next(), Code::kCorrupt, "META", "wait_for_meta");
}

TEST(TfrsRecords, ADamagedRecordIsNamedAndSkipped) {
  for (const std::int64_t size : {100, 256 << 10, (256 << 10) + 1}) {
    const Tensor tensor = random_tensor(DType::kU8, {size});
    std::stringstream stream;
    tfrs::Writer writer(stream);
    for (const char* name : {"a", "b", "c"}) writer.write(tensor, name);
    std::string bytes = stream.str();
    bytes[64 + size - 1] ^= 1;
    bytes[2 * bytes.size() / 3 - 1] = ']';
    std::istringstream damaged(bytes);
    tfrs::Reader reader(damaged);
    EXPECT_FAILS(reader.next(), Code::kCorrupt, "<stream>: record 0", "\"a\"", "crc32");
    EXPECT_FAILS(reader.next(), Code::kCorrupt, "META of record 1", "JSON");
    EXPECT_EQ(reader.next().value().tensor, tensor);
    EXPECT_FALSE(all_records(bytes.substr(0, bytes.size() / 3), {.verify = false}).at(0).tensor == tensor);
  }
}

TEST(TfrsRecords, RefusesWhatIsCutOffMalformedOrTooLarge) {
  const std::string named = record_bytes("f32_meta");
  for (std::size_t size = 1; size < named.size(); ++size) {
    if (size == 80) continue;  // the end of the data
    EXPECT_FAILS(all_records(named.substr(0, size)), Code::kTruncated, "feed: ", "record 0");
  }
  const auto with = [&](std::size_t at, char byte) { return std::string(named).replace(at, 1, 1, byte); };
  EXPECT_FAILS(all_records(with(0, 'X')), Code::kCorrupt, "offset 0", "XFRS");
  EXPECT_FAILS(all_records(with(80, 'X')), Code::kCorrupt, "offset 80", "XETA");
  EXPECT_FAILS(all_records(named + with(8, 14)), Code::kUnsupported, "feed: record 1", "dtype id 14");
  EXPECT_FAILS(all_records(with(52, 17)), Code::kCorrupt, "expected 16 bytes");
  EXPECT_FAILS(all_records(named + named.substr(80)), Code::kCorrupt, "META");
  EXPECT_EQ(all_records(named, {.max_bytes = 16, .limits = {.max_header_bytes = named.size() - 88}}).size(),
            1U);
  EXPECT_FAILS(all_records(named, {.max_bytes = 15}), Code::kLimit, "max_bytes");
  EXPECT_FAILS(all_records(named, {.limits = {.max_header_bytes = named.size() - 89}}), Code::kLimit,
               "max_header_bytes");

  std::istringstream stream(with(4, 2) + named);
  tfrs::Reader reader(stream);
  EXPECT_FAILS(reader.next(), Code::kUnsupported, "version");
  EXPECT_FAILS(reader.next(), Code::kIo, "earlier call");
}

TEST(TfrsRecords, AWriterSurvivesARefusalButNotAFailedWrite) {
  OpenPipe pipe;
  tfrs::Writer writer(Descriptor{pipe.in.get()}, {}, "feed");
  EXPECT_FAILS(writer.write(Tensor::empty(DType::kC64, {0}), "z"), Code::kUnsupported, "feed: ", "\"z\"",
               "c64");
  writer.write(tensor_of({1}, {1}), "one");
  EXPECT_EQ(tfrs::Reader(Descriptor{pipe.out.get()}).next().value().name, "one");
  pipe.out = io::Fd();
  EXPECT_FAILS(writer.write(Tensor()), Code::kIo, "feed: ", "Broken pipe");
  EXPECT_FAILS(writer.write(Tensor()), Code::kIo, "earlier call");
}

}  // namespace
}  // namespace keg::test
