#pragma once

#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace keg::cli {

/// Both throw if standard output cannot be written.
void write_output(std::string_view text);
void flush_output();

/// Users' text must have been through `printable`.
template <class... Args>
void print(fmt::format_string<Args...> format, Args&&... args) {
  write_output(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// A line on standard error, after the program's name.
void print_error(std::string_view message);

/// "1,234,567"
std::string count_text(std::uint64_t count);
/// "1 tensor", "2 tensors"
std::string count_text(std::uint64_t count, std::string_view noun);
/// "512 B", "1.5 MiB"
std::string size_text(std::uint64_t bytes);
/// "66.9%"
std::string percent_text(std::uint64_t part, std::uint64_t whole);

/// Aligned columns. One that is empty in every row is left out.
class Table {
 public:
  /// A title that starts with '>' aligns its column to the right.
  explicit Table(std::vector<std::string> titles);
  void add(std::vector<std::string> row);
  /// Prints a blank line first, and nothing at all if there are no rows.
  void print() const;

 private:
  std::vector<bool> to_the_right_;
  std::vector<std::vector<std::string>> rows_;
};

/// A bar on standard error, if that is a terminal and the work lasts long enough to want one.
class ProgressBar {
 public:
  explicit ProgressBar(std::string_view verb);
  ~ProgressBar() { clear(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void update(std::uint64_t done, std::uint64_t total);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::string_view verb_;
  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point started_ = Clock::now();
  Clock::time_point last_drawn_ = started_;
};

}  // namespace keg::cli
