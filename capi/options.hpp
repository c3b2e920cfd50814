#pragma once

#include <map>
#include <set>
#include <string>

#include "boundary.hpp"
#include "tensorkeg/checkpoints.hpp"
#include "tensorkeg/follower.hpp"

struct keg_options : keg::capi::Handle {
  static constexpr char kType[] = "keg_options";
  keg_options() : Handle(kType) {}

  std::map<std::string, keg::Value, std::less<>> values;
  keg::ProgressCallback progress;
  keg::CancelCallback cancelled;
};

namespace keg::capi {

/// Where a call puts the tensors that it reads.
enum class Into { kNothing, kNewMemory, kTensors };

/// Gives one call its options. Each function that returns a struct of them refuses any that is left over, so
/// `location` comes first.
class Options {
 public:
  /// Null has none.
  explicit Options(const keg_options* options);

  [[nodiscard]] Location location(const char* path_or_url);

  /// Each takes the options of the one before it, and more.
  [[nodiscard]] ReadOptions for_reading(Into into, ReadOptions options = {});
  [[nodiscard]] ReadOptions for_decoding(Into into, ReadOptions options = {});
  [[nodiscard]] ReadOptions for_opening(Into into);

  /// Likewise.
  [[nodiscard]] WriteOptions for_encoding(WriteOptions options = {});
  [[nodiscard]] WriteOptions for_writing();
  [[nodiscard]] CheckpointOptions for_series();

  [[nodiscard]] FollowOptions for_following();

 private:
  /// Leaves `field` alone if the option is not set.
  template <class T>
  void take(const char* name, T& field);
  template <class T>
  void take_choice(const char* name, T& field, std::initializer_list<std::pair<const char*, T>> choices);
  void take_size(const char* name, std::uint64_t& field);
  void take_base(Value& base);
  void take_limits(Limits& limits);
  [[nodiscard]] const Value* find(const char* name);
  void refuse_the_rest() const;

  const keg_options& given_;
  std::set<std::string_view> known_;
};

}  // namespace keg::capi
