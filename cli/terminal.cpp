#include "cli/terminal.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

namespace keg::cli {
namespace {

[[noreturn]] void fail_to_write() {
  throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

// The columns that text takes on a terminal, as fmt counts them when it pads.
std::size_t display_width(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return text.size();
  return 2 * text.size() - fmt::formatted_size("{:{}}", text, text.size());
}

}  // namespace

void write_output(std::string_view text) {
  if (!text.empty() && std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) fail_to_write();
}

void flush_output() {
  if (std::fflush(stdout) != 0) fail_to_write();
}

void print_error(std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("keg: {}\n", message).c_str(), stderr);
}

std::string count_text(std::uint64_t count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string count_text(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count_text(count), noun, count == 1 ? "" : "s");
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1023.95; size /= 1024) ++prefix;
  return fmt::format("{:.1f} {}iB", size, *prefix);
}

std::string percent_text(std::uint64_t part, std::uint64_t whole) {
  if (whole == 0) return "";
  const double percent = 100.0 * static_cast<double>(part) / static_cast<double>(whole);
  return part != 0 && percent < 0.1 ? "<0.1%" : fmt::format("{:.1f}%", percent);
}

Table::Table(std::vector<std::string> titles) {
  for (std::string& title : titles) {
    to_the_right_.push_back(title.starts_with('>'));
    if (to_the_right_.back()) title.erase(0, 1);
  }
  rows_.push_back(std::move(titles));
}

void Table::add(std::vector<std::string> row) {
  row.resize(to_the_right_.size());
  rows_.push_back(std::move(row));
}

void Table::print() const {
  if (rows_.size() == 1) return;
  // A longer cell pushes its own row out, and not all the others.
  constexpr std::size_t kWidest = 100;
  std::vector<std::size_t> widths(to_the_right_.size());
  for (std::size_t column = 0; column < widths.size(); ++column) {
    std::size_t& width = widths[column];
    for (std::size_t row = 1; row < rows_.size(); ++row) {
      width = std::max(width, display_width(rows_[row][column]));
    }
    if (width != 0) width = std::clamp(width, rows_[0][column].size(), kWidest);
  }
  write_output("\n");
  std::string line;
  for (const auto& row : rows_) {
    line.clear();
    for (std::size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] == 0) continue;
      const std::size_t padding = widths[column] - std::min(widths[column], display_width(row[column]));
      const std::size_t before = to_the_right_[column] ? padding : 0;
      line.append(before, ' ').append(row[column]).append(padding - before + 2, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    write_output(line += '\n');
  }
}

ProgressBar::ProgressBar(std::string_view verb) : verb_(verb), on_terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressBar::update(std::uint64_t done, std::uint64_t total) {
  if (!on_terminal_ || total == 0) return;
  const Clock::time_point now = Clock::now();
  if (now - last_drawn_ < std::chrono::milliseconds(100)) return;
  last_drawn_ = now;

  constexpr std::size_t kBarWidth = 20;
  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total));
  const double rate = static_cast<double>(done) / std::chrono::duration<double>(now - started_).count();
  std::string line =
      fmt::format("{} [{:<{}}] {:3.0f}%  {} of {}  {}/s", verb_,
                  std::string(static_cast<std::size_t>(share * kBarWidth), '#'), kBarWidth, share * 100,
                  size_text(done), size_text(total), size_text(static_cast<std::uint64_t>(rate)));
  // A line that wraps could not be drawn over.
  if (winsize window{}; ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0) {
    line.resize(std::min<std::size_t>(line.size(), window.ws_col - 1));
  }
  std::fputs(fmt::format("\r{}\x1b[K", line).c_str(), stderr);
  drawn_ = true;
}

void ProgressBar::clear() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
  drawn_ = false;
}

}  // namespace keg::cli
