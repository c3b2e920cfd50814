#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "tensorkeg/archive.hpp"
#include "tensorkeg/serial/tree.hpp"

#pragma GCC visibility push(default)
namespace keg::serial {

/// One pass of filling a typed value from a tree: all of it that does not depend on the type. Tensors that
/// are still in a file are gathered, and read together by `flush`, so what they go into must not move before
/// that.
class Taking {
 public:
  enum class Mode {
    kConvert,   ///< A Tensor or Value member gets the tree's tensors as they are.
    kLoad,      ///< They are read into new memory.
    kRehearse,  ///< Finds what is wrong with the tree, and gives no memory to the tensors.
    kRefill,    ///< After a rehearsal: a Tensor member that fits is filled where it is.
  };

  /// `options` and `unmatched`, which may be null, must outlive it.
  Taking(Mode mode, const ReadOptions& options, Unmatched* unmatched = nullptr);
  Taking(const Taking&) = delete;
  Taking& operator=(const Taking&) = delete;
  ~Taking();

  /// Leads to the value that is being taken, and after an exception to the one at fault.
  Path path;

  /// Sets `found` to the entry of each of a struct's fields, or to null where there is none.
  void find_fields(const Map& map, const NameTable& table, std::span<const Entry*> found);
  /// The position of a stored name in `table`. `what` is "enumerator" or "alternative".
  static std::size_t find_name(const std::string& name, const NameTable& table, const char* what);
  /// The version that a struct was stored at, which must not be above `newest` or below `oldest`.
  static std::uint32_t stored_version(const Map& map, std::uint32_t oldest, std::uint32_t newest);

  /// Notes numbers that need memory. False in a rehearsal, when they are to get none.
  bool wants_memory(const Tensor& from);
  /// `to` has the dtype and shape of `from`, or for text another sign.
  void fill(const Tensor& from, const Tensor& to);
  void assign(const Value& from, Value& to);
  void assign(const Value& from, Tensor& to);
  void flush();
  /// How many times a rehearsal has left something unfilled.
  [[nodiscard]] std::size_t skipped() const { return skipped_; }
  void skip() { ++skipped_; }
  [[nodiscard]] bool is_rehearsal() const { return mode_ == Mode::kRehearse; }

  /// The same values, dense and in CPU memory, to be converted one by one.
  Tensor rows_of(const Tensor& tensor);
  /// Of such a tensor: a plain value, or a tensor of one dimension less.
  static Value row(const Tensor& rows, std::size_t index);
  /// A tensor of no dimensions as a plain value.
  Value scalar_of(const Tensor& tensor);

  /// Writes an integer of `size` bytes.
  static void take_integer(const Value& value, void* to, std::size_t size, bool is_signed);
  static double take_float(const Value& value, double greatest);
  /// Fails if rounding has made a finite number infinite, or any number a NaN.
  static void expect_kept(double number, double rounded);
  /// The count of a stored duration in `unit`. If that is to be whole, it must come out exactly.
  static Value take_duration(const Value& value, Unit unit, bool is_whole);
  static void expect_size(std::size_t expected, std::size_t found);
  [[noreturn]] static void mismatch(const std::string& cause);

  /// Runs `work` and flushes. What fails in a value gets its path.
  template <class Work>
  void run(Work work) {
    try {
      work();
    } catch (...) {
      explain_failure();
    }
    flush();
  }

  /// Whether the failure came from reading the file, and so has its name already.
  [[nodiscard]] bool failed_in_file() const { return is_reading_; }
  /// What a rehearsal passed over.
  [[nodiscard]] List sources() const;

 private:
  struct Pending;
  Pending& pending();
  [[noreturn]] void explain_failure() const;

  Mode mode_;
  const ReadOptions& options_;
  Unmatched* unmatched_;
  std::unique_ptr<Pending> pending_;
  std::size_t skipped_ = 0;
  std::uint64_t rows_ = 0;
  bool is_reading_ = false;
};

/// The options of a call that is given none.
const ReadOptions& default_read_options();

/// Takes a tree into the caller's value, or into a scratch one if it is a rehearsal.
using TakeCallback = std::function<void(Taking&, const Value&)>;
void load_new(const Input& input, const ReadOptions& options, const TakeCallback& take);
Unmatched load_over(const Input& input, const ReadOptions& options, const TakeCallback& take);

}  // namespace keg::serial
#pragma GCC visibility pop
