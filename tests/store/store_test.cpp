// A user's own Store, and what of S3 needs no server. tests/python has the rest, against MinIO.
#include <sys/resource.h>

#include <atomic>

#include "archive/samples.hpp"
#include "core/text.hpp"
#include "store/s3/settings.hpp"
#include "store/s3/upload.hpp"
#include "support/children.hpp"
#include "support/faults.hpp"
#include "support/map_store.hpp"
#include "tensorkeg/sharded.hpp"

namespace keg::test {
namespace {

void save_rows(const Location& folder, const Tensor& whole,
               const WriteOptions& options = {.durable = false}) {
  std::vector<std::string> names;
  for (std::int64_t row = 0; row < whole.shape()[0]; ++row) {
    const Piece piece{{"w"}, whole.slice({{row, row + 1}}), whole.shape(), {row, 0}};
    names.push_back(save_shard(folder, row, {piece}, options));
  }
  publish_shards(folder, names, options);
}

TEST(Store, HoldsFilesDeltasAndFolders) {
  const auto store = std::make_shared<MapStore>();
  const Location run(store, "run", "mine://run");
  const Value state = large_state();
  for (const Way& way : ways()) {
    save(run.child("step-1.keg"), state, way.options);
    EXPECT_TRUE(store->objects["run/step-1.keg"] == saved(state, way.options)) << way.name;
  }
  const Value base = open(run.child("step-1.keg")).tree();
  save(run.child("delta"), state, {.base = base});
  EXPECT_EQ(load(run.child("delta"), {.base = base}), state);
  EXPECT_FAILS(save(run.child("step-1.keg"), state, {.base = base}), Code::kBase, "mine://run/step-1.keg");
  Writer(run.child("unfinished")).add("w", state["embed"]);
  EXPECT_FAILS(load(run.child("unfinished")), Code::kNotFound, "mine://run/unfinished");

  const Tensor whole = random_tensor(DType::kF32, {5, 300'000});
  save_rows(run.child("step-2"), whole.slice({{0, 3}}));
  save_rows(run.child("step-2"), whole);
  EXPECT_EQ(store->list("run/step-2").size(), 6U);
  EXPECT_EQ(latest_checkpoint(run).path, "mine://run/step-2");
  EXPECT_EQ(load(run.child("step-2"))["w"], Value(whole));
}

TEST(Store, AnyCallIsTriedAgainIfItAsksAndNoFailureIsAbsence) {
  const auto store = std::make_shared<MapStore>();
  const Location run(store, "run");
  save(run.child("step-1.keg"), 1);
  save_rows(run.child("step-2"), random_tensor(DType::kF32, {2, 20'000}));
  std::atomic<int> calls = 1;
  for (int nth = 0; nth < calls; nth += 1 + nth / 20) {
    calls = 0;
    store->before_each = [&] { calls++ != nth ? void() : throw Error(Code::kIo, "down"); };
    EXPECT_FAILS(latest_checkpoint(run), Code::kIo, "down");
    calls = 0;
    store->before_each = [&] { calls++ != nth ? void() : throw TryAgain("busy"); };
    EXPECT_EQ(latest_checkpoint(run).path, "run/step-2");
    --calls;
  }
  store->before_each = [] { throw TryAgain("busy", 0, std::chrono::hours(1)); };
  EXPECT_FAILS(load(run), Code::kIo, "busy");
  store->before_each = [] { throw TryAgain("busy", 0, std::chrono::seconds(100)); };
  EXPECT_FAILS(load(run, {.cancelled = [] { return true; }}), Code::kCancelled);
}

TEST(Store, AMergedTensorHonoursVerifyAndCancelling) {
  const auto store = std::make_shared<MapStore>();
  const Tensor whole = random_tensor(DType::kF32, {2, 3'000'000});
  save_rows({store, "run"}, whole);
  const Value lazy = open(Location(store, "run")).tree();
  int asked = 0;
  EXPECT_FAILS(read(lazy, {.threads = 1, .cancelled = [&] { return ++asked == 3; }}), Code::kCancelled);
  Bytes& shard = store->objects.rbegin()->second;
  shard[shard.size() / 2] ^= std::byte{1};
  EXPECT_FAILS(load(Location(store, "run")), Code::kCorrupt, "shard-00001");
  EXPECT_NE(load(Location(store, "run"), {.verify = false})["w"], Value(whole));
}

TEST(Store, TheLocalOneKeepsTheSameRules) {
  const TempDir folder;
  Store& store = *Location::local_store();
  store.make_folder(folder / "a/b", false);
  store.create(folder / "a/abandoned", {})->write(as_bytes("x"));
  const std::unique_ptr<Upload> upload = store.create(folder / "a/file", {});
  upload->write(as_bytes("12"));
  EXPECT_EQ(store.open(folder / "a/file"), nullptr);
  upload->commit();
  const std::shared_ptr<Source> file = store.open(folder / "a/file");
  store.remove(folder / "a/file");
  store.remove(folder / "a/file");
  std::byte second[1];
  file->read(1, second);
  EXPECT_EQ(as_text(second), "2");
  const std::vector<Store::Entry> entries = store.list(folder / "a");
  EXPECT_TRUE(entries.size() == 1 && entries[0].name == "b" && entries[0].is_folder);
  EXPECT_TRUE(store.list(folder / "none").empty());
}

TEST(Store, ShardsThatAreReopenedMustBeTheSameWhereverTheProcessGoes) {
  const TempDir folder;
  const Tensor whole = random_tensor(DType::kU8, {100, 3});
  save_rows(folder.path(), whole);
  EXPECT_TRUE(child_succeeds(start_child([&] {
    const rlimit few{64, 64};
    std::filesystem::current_path(folder.path());
    ::setrlimit(RLIMIT_NOFILE, &few);
    const Archive merged = open(".");
    std::filesystem::current_path("/");
    return merged.read("w") == whole;
  })));
  const Tensor more = random_tensor(DType::kU8, {150, 3});
  save_rows(folder.path(), more);
  const Archive merged = open(folder.path());
  save_rows(folder.path(), whole);
  EXPECT_EQ(merged.read("w", {{0, 5}}), more.slice({{0, 5}}));
  EXPECT_FAILS(merged.read("w"), Code::kIo, "shard-", "replaced");
}

TEST(Location, NamesHoldNoSecrets) {
  const std::pair<const char*, const char*> cases[] = {
      {"a/b?c@d", "a/b?c@d"},
      {"abfs://box@account/a?sig=1", "abfs://box@account/a"},
      {"https://me:p@ss@host:8/a@b?sig=1#x", "https://host:8/a@b"},
      {"http://[::1]:80/a", "http://[::1]:80/a"},
      {"s3://KEY:se/cret@bucket/a?b#c", "s3://bucket/a?b#c"},
      {"hf://org/model@refs/pr/1/a?b", "hf://org/model@refs/pr/1/a?b"},
      {"zip://a::https://me:pw@host/b.zip?sig=1", "zip://a::https://host/b.zip"},
      {"simplecache::ftp://me:pw@host/b", "simplecache::ftp://host/b"},
  };
  for (const auto& [url, name] : cases) EXPECT_EQ(Location::name_of(url), name);
  EXPECT_FAILS(Location("gs://me:pw@bucket/a"), Code::kUnsupported, "gs://bucket/a", "fsspec");
  EXPECT_TRUE(Location("file:///a").is_local() && Location(std::filesystem::path("s3://a")).is_local());
}

TEST(S3, PartsFitTheLargestObject) {
  constexpr std::uint64_t kLargest = std::uint64_t{5} << 40;
  for (const std::uint64_t expected :
       {std::uint64_t{0}, std::uint64_t{9}, std::uint64_t{100} << 30, kLargest}) {
    std::uint64_t total = 0;
    for (std::size_t part = 0; part < 10'000; ++part) {
      const std::uint64_t size = s3::part_size(expected, part);
      ASSERT_TRUE(size >= 5 << 20 && size <= std::uint64_t{5} << 30);
      ASSERT_TRUE(total >= expected * 1.05 || size == s3::part_size(expected, 0)) << "R2 needs equal parts";
      total += size;
    }
    EXPECT_GE(total, kLargest) << expected;
  }
}

TEST(S3, OptionsGoBeforeTheEnvironment) {
  EXPECT_TRUE(child_succeeds(start_child([] {
    ::clearenv();
    for (const char* name : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"})
      ::setenv(name, "set", 1);
    ::setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1", 1);
    const auto keys = [] { return S3Credentials{"mine", "secret"}; };
    const s3::Settings chosen({.endpoint = "http://127.0.0.1:2/", .region = "auto", .credentials = keys});
    return chosen.endpoint == "http://127.0.0.1:2" && chosen.region == "auto" &&
           chosen.credentials().value().access_key_id == "mine" &&
           s3::Settings({.credentials = keys, .credentials_come_last = true})
                   .credentials()
                   .value()
                   .access_key_id == "set" &&
           !s3::Settings({.anonymous = true}).credentials();
  })));
}

}  // namespace
}  // namespace keg::test
