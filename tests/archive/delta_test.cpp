// Saving only what differs from a base, and getting the state back.
#include "archive/samples.hpp"

namespace keg::test {
namespace {

Value copy_of(const Value& state) { return load(saved(state)); }

// Changes one byte in `every` of a tensor.
Value nudged(const Value& state, const Path& path, std::size_t every = 997) {
  Value next = copy_of(state);
  const Tensor& tensor = next.at(path).as_tensor();
  for (std::size_t at = 0; at < tensor.byte_size(); at += every) tensor.data()[at] ^= std::byte{3};
  return next;
}

class Delta : public testing::Test {
 protected:
  TempDir folder_;
  Value base_ = large_state();
  Value next_ = nudged(base_, "embed");
  Bytes delta_ = saved(next_, {.base = base_});
};

TEST_F(Delta, StoresLittleAndRebuildsExactly) {
  EXPECT_LT(delta_.size(), 40000);
  EXPECT_LT(saved(copy_of(base_), {.base = base_}).size(), 1500);
  const Archive file = open(delta_, {.base = base_});
  EXPECT_EQ(read(file.tree()), next_);
  EXPECT_EQ(file.read("embed", {{900, 3, -7}, {5}}), next_["embed"].as_tensor().slice({{900, 3, -7}, {5}}));
  EXPECT_EQ(load(delta_, {.mmap = true, .base = base_}), next_);
  EXPECT_TRUE(storage_of(file.at("embed").as_tensor()).needs_base);
  EXPECT_EQ(open(delta_).verify().tensors, 4);
}

TEST_F(Delta, TakesAddedRemovedReshapedGrownAndRetypedTensors) {
  const Tensor& embed = base_["embed"].as_tensor();
  const Value small_base = Map{{"embed", embed.slice({{0, 1100}})},
                               {"head", base_["head"]},
                               {"bias", base_["bias"]},
                               {"mask", base_["mask"]}};
  const Value next = Map{{"embed", embed},
                         {"head", base_["head"].as_tensor().reshape({999, 2501})},
                         {"bias", random_tensor(DType::kF64, {7})},
                         {"new", random_tensor(DType::kU8, {100})},
                         {"step", 2}};
  const Bytes delta = saved(copy_of(next), {.base = small_base});
  EXPECT_LT(delta.size(), 700000);
  EXPECT_EQ(load(delta, {.base = small_base}), next);
}

TEST_F(Delta, ABaseMayBeInAnyFormatAndLayout) {
  const Value nested = Map{{"model", base_}};
  const Value next = Map{{"model", next_}};
  const Value flat = open(saved(nested, {.format = "safetensors"})).tree();
  const Bytes delta = saved(next, {.base = flat});
  EXPECT_TRUE(delta == saved(next, {.base = nested, .threads = 1}));
  EXPECT_EQ(load(delta, {.base = flat}), next);

  const Value reversed = open(saved(base_["embed"])).tree().as_tensor().slice({{{}, {}, -1}});
  const Value changed = nudged(reversed, {});
  EXPECT_EQ(load(saved(changed, {.base = reversed}), {.base = reversed}), changed);
}

TEST_F(Delta, AWrongChangedOrMissingBaseIsSaidToBe) {
  EXPECT_FAILS(load(delta_), Code::kBase, "delta", "base");
  for (const bool verify : {true, false}) {
    EXPECT_FAILS(load(delta_, {.verify = verify, .base = nudged(base_, "head", 1 << 30)}), Code::kBase,
                 "\"head\"", "changed base");
  }
  EXPECT_FAILS(open(delta_, {.base = next_}).verify(), Code::kBase, "\"embed\"");
  Value other = base_;
  other["mask"] = Tensor::empty(DType::kU8, {3});
  EXPECT_FAILS(load(delta_, {.base = other}), Code::kBase, "\"mask\"", "smaller");
  other["mask"] = Tensor::empty(DType::kI8, {300001});
  EXPECT_FAILS(load(delta_, {.base = other}), Code::kBase, "u8", "i8");
  other.as_map().erase("mask");
  EXPECT_FAILS(open(delta_, {.base = other}).verify(), Code::kBase, "no tensor called \"mask\"");
}

TEST_F(Delta, AChainMakesAFullFileAndIsNeverSavedOverItsBase) {
  const Value last = nudged(next_, "head");
  save(folder_ / "0", base_);
  std::filesystem::create_symlink("0", folder_ / "link");
  const Value first = open(folder_ / "0").tree();
  save(folder_ / "1", next_, {.base = first});
  const Value second = open(folder_ / "1", {.base = first}).tree();
  save(folder_ / "2", last, {.base = second});
  for (const char* name : {"0", "1", "link"}) {
    EXPECT_FAILS(save(folder_ / name, last, {.base = second}), Code::kBase, "its own base");
    EXPECT_FAILS(Writer(folder_ / name, {.base = second}), Code::kBase, "its own base");
  }
  save(folder_ / "0", open(folder_ / "2", {.base = second}).tree());
  EXPECT_TRUE(read_file(folder_ / "0") == saved(last));
}

TEST_F(Delta, ABaseInMemoryIsKnownByItsContents) {
  const auto path = folder_ / "latest";
  save(path, base_);
  const Bytes before = read_file(path);
  for (const Value& base : {base_, load(path, {.mmap = true}), open(before).tree()})
    EXPECT_FAILS(save(path, next_, {.base = base}), Code::kBase, "its own base");
  EXPECT_TRUE(read_file(path) == before);

  // None of these is the only copy of the base: a file of other values, an earlier delta, a copy of a file.
  save(path, next_);
  save(path, next_, {.base = base_});
  save(path, next_, {.base = base_});
  save(folder_ / "copy", base_);
  save(path, base_);
  save(path, next_, {.base = open(folder_ / "copy").tree()});
  EXPECT_TRUE(load(path, {.base = base_}) == next_);
}

TEST_F(Delta, AppliesInPlaceOnlyIfAllOfItIsSound) {
  const Value live = copy_of(base_);
  Bytes damaged = delta_;
  damaged[delta_.size() / 2] ^= std::byte{1};
  EXPECT_FAILS(load_into(damaged, live, {.verify = false, .base = live}), Code::kCorrupt, "embed");
  live["head"].as_tensor().data()[4000000] ^= std::byte{1};
  EXPECT_FAILS(load_into(delta_, live, {.base = live}), Code::kBase, "head");
  live["head"].as_tensor().data()[4000000] ^= std::byte{1};
  EXPECT_EQ(live, base_);

  load_into(delta_, live, {.base = live});
  EXPECT_EQ(live, next_);
  EXPECT_FAILS(load_into(delta_, live, {.base = live}), Code::kBase, "embed");
  EXPECT_EQ(live, next_);
}

TEST_F(Delta, AppliesInPlaceThroughAChainTiesAndStrides) {
  const Value last = nudged(next_, "embed", 1009);
  const Value live = copy_of(base_);
  load_into(saved(last, {.base = next_}), live, {.base = open(delta_, {.base = live}).tree()});
  EXPECT_EQ(live, last);

  const Tensor w = random_tensor(DType::kF32, {300, 300});
  const Value tied =
      Map{{"a", w}, {"b", w}, {"c", random_tensor(DType::kF32, {600, 300}, 2).slice({{{}, {}, 2}})}};
  const Value changed = nudged(nudged(tied, "a"), "c");
  load_into(saved(changed, {.base = tied}), tied, {.base = tied});
  EXPECT_EQ(tied, changed);

  // Each destination is the other's base.
  const Value pair = Map{{"a", w}, {"b", random_tensor(DType::kF32, {300, 300}, 3)}};
  const Value want = nudged(pair, "b");
  const Value crossed = Map{{"a", pair["b"]}, {"b", pair["a"]}};
  load_into(saved(want, {.base = pair}), crossed, {.base = pair});
  EXPECT_EQ(crossed, want);
}

}  // namespace
}  // namespace keg::test
