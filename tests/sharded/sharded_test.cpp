#include "tensorkeg/sharded.hpp"

#include "support/faults.hpp"
#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/archive.hpp"

namespace keg {
namespace {

using namespace test;
namespace fs = std::filesystem;
using Ranks = std::vector<std::vector<Piece>>;

// The part that one of `ranks` has of an axis.
Piece piece_of(const Tensor& whole, int rank, int ranks, std::size_t axis = 0) {
  const std::int64_t each = (whole.shape()[axis] + ranks - 1) / ranks;
  std::vector<Slice> slices(axis + 1);
  slices[axis] = {rank * each, (rank + 1) * each};
  Shape offset(whole.shape().size());
  offset[axis] = rank * each;
  return {{"model", "w"}, whole.slice(slices), whole.shape(), offset};
}

Ranks split(const Tensor& whole, int ranks, std::size_t axis = 0) {
  Ranks pieces;
  for (int rank = 0; rank < ranks; ++rank) pieces.push_back({piece_of(whole, rank, ranks, axis)});
  return pieces;
}

std::vector<std::string> save_all(const fs::path& folder, const Ranks& ranks,
                                  const WriteOptions& options = {.durable = false}) {
  std::vector<std::string> names;
  for (const std::vector<Piece>& pieces : ranks)
    names.push_back(save_shard(folder, names.size(), pieces, options));
  publish_shards(folder, names, options);
  return names;
}

Value tree_of(const Tensor& w) { return Map{{"model", Map{{"w", w}}}}; }

TEST(Sharded, IsSavedFromThreeRanksAndReadByAnyNumberOnEitherAxis) {
  const Tensor whole = random_tensor(DType::kF32, {11, 4});
  for (const std::size_t saved_axis : {0, 1}) {
    const TempDir folder;
    save_all(folder.path(), split(whole, 3, saved_axis));
    EXPECT_EQ(load(folder.path()), tree_of(whole));
    const Tensor lazy = open(folder.path()).at({"model", "w"}).as_tensor();
    for (const int ranks : {1, 2, 5}) {
      for (int part = 0; part < 2 * ranks; ++part) {
        EXPECT_EQ(read(piece_of(lazy, part / 2, ranks, part % 2).value),
                  piece_of(whole, part / 2, ranks, part % 2).value);
      }
    }
  }
}

TEST(Sharded, LargeTensorsMergeIntoSafetensorsFromAGrid) {
  const Tensor whole = random_tensor(DType::kF64, {7, 301, 1001});
  Ranks ranks;
  for (const Slice rows : {Slice{0, 100}, Slice{100, 301}}) {
    for (const Slice columns : {Slice{0, 1}, Slice{1, 1001}}) {
      ranks.push_back({{{"model", "w"},
                        whole.slice({{}, rows, columns}),
                        whole.shape(),
                        {0, *rows.start, *columns.start}}});
    }
  }
  const TempDir folder;
  save_all(folder / "step", ranks, {.compression = Compression::kAuto, .durable = false});
  const Archive merged = open(folder / "step");
  EXPECT_EQ(merged.verify().bytes, whole.byte_size());
  EXPECT_EQ(merged.verify().unchecked_tensors, 0U);
  save(folder / "model.safetensors", merged.tree(), {.durable = false});
  EXPECT_TRUE(load(folder / "model.safetensors").at("model.w").as_tensor() == whole);
}

TEST(Sharded, KeepsPlainValuesListsAndMetadata) {
  const Tensor bias = random_tensor(DType::kBF16, {3});
  const TempDir folder;
  const Ranks ranks{{{{"groups", 1, "lr"}, 0.5}, {"a.b", bias}, {{"a", "b"}, bias}},
                    {{{"groups", 0}, Value::tuple({1, 2})}, {{"sparse", 3}, "x"}},
                    {}};
  const Value metadata = Map{{"run", "first"}};
  save_all(folder.path(), ranks, {.metadata = metadata, .durable = false});
  const Value expected = Map{{"groups", List{Value::tuple({1, 2}), Map{{"lr", 0.5}}}},
                             {"a.b", bias},
                             {"a", Map{{"b", bias}}},
                             {"sparse", Map{{3, "x"}}}};
  EXPECT_EQ(load(folder.path()), expected);
  EXPECT_EQ(load(folder / "manifest.keg"), expected);
  EXPECT_EQ(open(folder.path()).metadata(), metadata);
  EXPECT_EQ(open_sharded(folder.path()).pieces.size(), 5U);
  EXPECT_FAILS(load(read_file(folder / "manifest.keg")), Code::kUnsupported, "open its folder");
}

TEST(Sharded, APieceIsReadWithoutTheOthers) {
  const Tensor whole = random_tensor(DType::kF32, {1024, 3072});
  const TempDir folder;
  save_all(folder.path(), split(whole, 3, 1));
  const Piece piece = open_sharded(folder.path()).pieces[1];
  EXPECT_EQ(piece.offset, (Shape{0, 1024}));
  std::uint64_t bytes = 0;
  const Faults counting(
      [&](const Faults::Call& call) { return bytes += call.name == "pread" ? *call.size : 0, 0; });
  EXPECT_TRUE(read(piece.value.as_tensor().slice({{0, 512}})).as_tensor() ==
              whole.slice({{0, 512}, {1024, 2048}}));
  EXPECT_EQ(bytes, 512U * 1024 * 4);
}

TEST(Sharded, PiecesThatDoNotMakeATreeAreNeverPublished) {
  const Tensor whole = random_tensor(DType::kF32, {12, 4});
  const auto part = [&](int rank) { return piece_of(whole, rank, 3); };
  Piece shifted = part(2);
  shifted.offset[0] -= 1;
  const struct {
    Ranks ranks;
    const char* words;
  } cases[] = {{{{part(0)}, {part(2)}}, "gap: they hold 32 of the 48"},
               {{{part(0)}, {part(1)}, {shifted}}, "overlap"},
               {{{part(0), part(1), part(2)}, {part(2)}}, "overlap"},
               {{{part(0)}, {piece_of(random_tensor(DType::kI32, {12, 4}), 1, 3)}}, "i32 [12, 4] in another"},
               {{{{{"model", "w"}, whole}}, {{{"model", "w"}, whole}}}, "more than once"},
               {{{{{"model", "w"}, 1}}, {{{"model", "w", "x"}, 1}}}, "has parts saved too"}};
  const TempDir folder;
  save_all(folder.path(), split(whole, 2));
  for (const auto& c : cases) {
    EXPECT_FAILS(save_all(folder.path(), c.ranks), Code::kCorrupt, "\"model.w\"", c.words);
    EXPECT_EQ(load(folder.path()), tree_of(whole));
  }
  shifted.offset[0] = 9;
  EXPECT_FAILS(save_all(folder.path(), {{shifted}}), Code::kInvalidArgument, "does not fit in shape [12, 4]");
  EXPECT_FAILS(save_all(folder.path(), {{{"x", 1, {2}, {0}}}}), Code::kInvalidArgument, "only a tensor");
  EXPECT_FAILS(publish_shards(folder.path(), {"../x.keg"}), Code::kInvalidArgument, "../x.keg");
}

TEST(Sharded, AManifestThatWasEditedIsRefused) {
  const TempDir folder;
  save_all(folder.path(), split(random_tensor(DType::kF32, {11, 4}), 3));
  const fs::path manifest = folder / "manifest.keg";
  Bytes bytes = read_file(manifest);
  List pins;
  for (const std::string& name : folder.names()) {
    if (name == "manifest.keg") continue;
    const Bytes shard = read_file(folder / name);
    std::uint32_t crc = 0;
    std::copy_n(shard.end() - 8, 4, reinterpret_cast<std::byte*>(&crc));
    pins.emplace_back(Map{{"name", name}, {"size", shard.size()}, {"crc", crc}});
  }
  const auto load_with = [&](const Value& tree, int version = 1) {
    save(manifest, tree, {.metadata = Map{{"tensorkeg.shards", version}}, .durable = false});
    return load(folder.path());
  };
  static_cast<void>(load_with(pins));
  EXPECT_TRUE(read_file(manifest) == bytes);
  EXPECT_FAILS(load_with(List{pins[0], pins[2]}), Code::kCorrupt, "gap");
  EXPECT_FAILS(load_with(List{pins[0], pins[0]}), Code::kCorrupt, "listed twice");
  EXPECT_FAILS(load_with(List{Map{{"name", "../other.keg"}, {"size", 1}}}), Code::kCorrupt, "shard's name");
  EXPECT_FAILS(load_with(List{1}), Code::kCorrupt, "malformed");
  EXPECT_FAILS(load_with(Map()), Code::kCorrupt, "malformed");
  EXPECT_FAILS(load_with(pins, 2), Code::kUnsupported, "upgrade");
}

TEST(Sharded, AFailureAtAnyCallLeavesTheOldCheckpointOrTheNew) {
  const Tensor old = random_tensor(DType::kF32, {11, 4}, 1);
  const Tensor next = random_tensor(DType::kF32, {11, 4}, 2);
  for (int failing = 0, calls = 1; failing < calls; ++failing) {
    const TempDir folder;
    save_all(folder.path(), split(old, 3));
    bool saved = false;
    try {
      calls = 0;
      // Each call from this one on fails, as if the process had died.
      const Faults faults(
          [&](const Faults::Call& call) { return call.name != "close" && calls++ >= failing ? EIO : 0; });
      save_all(folder.path(), split(next, 2), {});
      saved = true;
    } catch (const Error& error) {
      EXPECT_EQ(error.os_error(), EIO);
    }
    calls += saved ? 0 : 1;
    const Value found = load(folder.path());
    EXPECT_TRUE(found == tree_of(next) || (!saved && found == tree_of(old))) << failing;
  }
}

TEST(Sharded, PublishingRemovesTheOldShardsAndNoneOfASaveUnderWay) {
  const Tensor slow = random_tensor(DType::kF32, {11, 4}, 1);
  const Tensor quick = random_tensor(DType::kF32, {11, 4}, 2);
  const TempDir folder;
  const std::string first = save_shard(folder.path(), 0, {piece_of(slow, 0, 2)});
  for (int saves = 0; saves < 3; ++saves) {
    save_all(folder.path(), split(quick, 3));
    EXPECT_EQ(folder.names().size(), 1 + 3 + 1);
  }
  const std::string second = save_shard(folder.path(), 1, {piece_of(slow, 1, 2)});
  publish_shards(folder.path(), {first, second});
  EXPECT_EQ(load(folder.path()), tree_of(slow));
  EXPECT_EQ(folder.names(), (std::vector<std::string>{"manifest.keg", first, second}));
}

TEST(Sharded, EachReadIsCheckedAsItsOwnOptionsSay) {
  const Tensor whole = random_tensor(DType::kF32, {110, 4});
  const TempDir folder;
  const fs::path shard = folder / save_all(folder.path(), split(whole, 3))[1];
  Bytes bytes = read_file(shard);
  bytes[300] ^= std::byte{1};
  write_file(shard, bytes);
  for (const bool on_opening : {false, true}) {
    const Value tree = open(folder.path(), {.verify = on_opening}).tree();
    const Value into = tree_of(whole.clone());
    EXPECT_FAILS(read(tree), Code::kCorrupt, "crc32c");
    EXPECT_FAILS(read_into(tree, into), Code::kCorrupt, "crc32c");
    EXPECT_FAILS(save(bytes, tree), Code::kCorrupt, "crc32c");
    EXPECT_FAILS(open(folder.path(), {.verify = on_opening}).verify(), Code::kCorrupt, "crc32c");
    EXPECT_NE(read(tree, {.verify = false}), tree_of(whole));
    read_into(tree, into, {.verify = false});
    EXPECT_EQ(into, read(tree, {.verify = false}));
  }
}

TEST(Sharded, NoFailureOrWrongOptionMakesAnOlderStepTheLatest) {
  const TempDir run;
  for (const char* step : {"step-1", "step-2"})
    save_all(run / step, split(random_tensor(DType::kF32, {4, 4}), 2));
  for (const int error : {EIO, ESTALE, EACCES}) {
    for (int spared = 0, calls = 1; spared < calls; ++spared) {
      calls = 0;
      const Faults faults(
          [&](const Faults::Call& call) { return call.name != "close" && calls++ == spared ? error : 0; });
      try {
        EXPECT_EQ(latest_checkpoint(run.path()).path, run / "step-2") << spared;
      } catch (const Error& thrown) {
        EXPECT_EQ(thrown.os_error(), error);
        ++calls;
      }
    }
  }
  EXPECT_FAILS(latest_checkpoint(run.path(), {.threads = -1}), Code::kInvalidArgument, "threads");
  EXPECT_FAILS(latest_checkpoint(run.path(), {.format = "none"}), Code::kInvalidArgument, "none");
}

TEST(Sharded, HasMoreShardsThanOpenFiles) {
  const Tensor whole = random_tensor(DType::kU8, {400, 3});
  const TempDir folder;
  save_all(folder.path(), split(whole, 400));
  const std::size_t before = open_descriptors();
  const Archive merged = open(folder.path());
  EXPECT_LE(open_descriptors(), before + 140);
  EXPECT_EQ(read(merged.tree()), tree_of(whole));
  EXPECT_EQ(merged.verify().bytes, 1200U);
}

TEST(Sharded, ADamagedStepIsRefusedWithTheReasonAndTheOneBeforeIsTheLatest) {
  const TempDir run;
  const auto save_step = [&](int step) {
    const fs::path folder = run / ("step-" + std::to_string(step));
    return folder / save_all(folder, split(random_tensor(DType::kF32, {110, 4}, step), 3))[1];
  };
  EXPECT_FALSE(latest_checkpoint(run / "missing").path);
  EXPECT_FALSE(latest_checkpoint(run.path()).path);
  save_step(9);
  const fs::path shard_of_10 = save_step(10);
  write_file(run / "log-99.txt", "not a checkpoint");

  const struct {
    std::function<void(const fs::path&)> harm;
    Code code;
    const char* words;
  } cases[] = {{[](const fs::path& shard) { fs::resize_file(shard, 200); }, Code::kTruncated, "found 200"},
               {[](const fs::path& shard) { fs::resize_file(shard, 0); }, Code::kTruncated, "is cut off"},
               {[&](const fs::path& shard) { write_file(shard, read_file(shard_of_10)); }, Code::kCorrupt,
                "another checkpoint"},
               {[](const fs::path& shard) { fs::remove(shard); }, Code::kNotFound, "is missing"},
               {[](const fs::path& shard) { fs::remove(shard.parent_path() / "manifest.keg"); },
                Code::kTruncated, "did not finish"},
               {[](const fs::path& shard) {
                  Bytes bytes = read_file(shard);
                  bytes[300] ^= std::byte{1};
                  write_file(shard, bytes);
                },
                Code::kCorrupt, "\"model.w\""}};
  for (const auto& c : cases) {
    const fs::path shard = save_step(20);
    EXPECT_EQ(latest_checkpoint(run.path()).path, run / "step-20");
    c.harm(shard);
    EXPECT_FAILS(load(run / "step-20"), c.code, c.words, "step-20");
    const Latest latest = latest_checkpoint(run.path());
    EXPECT_EQ(latest.path, run / "step-10");
    ASSERT_EQ(latest.refused.size(), 1U);
    EXPECT_EQ(latest.refused[0].code(), c.code);
  }
  EXPECT_EQ(latest_checkpoint(run.path(), {.verify = false}).path, run / "step-20");

  save(run / "step-0100.safetensors", Map{{"w", Tensor()}});
  EXPECT_EQ(latest_checkpoint(run.path()).path, run / "step-0100.safetensors");
  const Faults disk([](const Faults::Call& call) { return call.name == "pread" ? EIO : 0; });
  EXPECT_FAILS(latest_checkpoint(run.path()), Code::kIo);
}

}  // namespace
}  // namespace keg
