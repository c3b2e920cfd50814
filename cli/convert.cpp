#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>

#include "cli/commands.hpp"
#include "cli/inputs.hpp"
#include "cli/terminal.hpp"

namespace keg::cli {
namespace {

std::atomic<int> caught_signal = 0;

/// Holds back the signals that end a program, so that a save can be cancelled and remove its temporary file.
/// One that came is raised again at the end of the scope, and the shell sees the usual status.
class DeferredSignals {
 public:
  DeferredSignals() {
    struct sigaction action{};
    action.sa_handler = [](int number) { caught_signal = number; };
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      sigaction(kSignals[i], nullptr, &before_[i]);
      if (before_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &action, nullptr);
    }
  }
  ~DeferredSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
    if (const int number = caught_signal.exchange(0); number != 0) std::raise(number);
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};
  std::array<struct sigaction, kSignals.size()> before_{};
};

// A pipe or a device has no temporary file, and a write to it may block for ever, so signals act at once.
bool is_ordinary_file(const std::string& file) {
  struct stat status{};
  return file != "-" &&
         (stat(file.c_str(), &status) != 0 || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode));
}

Compression compression_named(std::string_view name) {
  return name.empty() ? Compression::kNone : name == "zstd" ? Compression::kZstd : Compression::kAuto;
}

// Whoever asks for "model.onnx" would otherwise take the result for one.
void mention_default_format(const std::string& out) {
  const Location location(out);
  const std::filesystem::path extension = std::filesystem::path(location.name()).extension();
  if (!location.is_local() || extension.empty() || extension == ".keg" || out.ends_with(".keg.index.json") ||
      open(out).format() != "keg")
    return;
  print_error(fmt::format("{}: written as keg, since its extension names no format. --to chooses another",
                          printable(out)));
}

ReadOptions with_edits(ReadOptions options, const Request& request) {
  options.select = request.select;
  options.exclude = request.exclude;
  for (const std::string& rule : request.rename) {
    const std::size_t sign = rule.find('=');
    if (sign == std::string::npos)
      throw Error(Code::kInvalidArgument, fmt::format("--rename takes OLD=NEW, not '{}'", printable(rule)));
    options.rename.emplace_back(rule.substr(0, sign), rule.substr(sign + 1));
  }
  if (request.dtype.empty()) return options;
  options.dtype = DType::from_name(request.dtype);
  if (!options.dtype) {
    throw Error(Code::kInvalidArgument, fmt::format("--dtype takes a name such as bf16, f16 or f32, not '{}'",
                                                    printable(request.dtype)));
  }
  return options;
}

}  // namespace

Status convert(const Request& request) {
  const std::string& out = request.second_file;
  if (out == "-" && isatty(STDOUT_FILENO) != 0) {
    throw Error(Code::kInvalidArgument, "standard output is a terminal: redirect it, or name a file");
  }
  const ReadOptions reading = read_options(request);
  const std::uint64_t max_shard_size =
      request.max_shard_size.empty() ? 0 : parse_size(request.max_shard_size);
  const auto open_with = [&](const ReadOptions& options) {
    return request.step ? open(Checkpoints(request.file).path(request.step), options)
                        : open_input(request.file, request.format, options);
  };
  const Archive archive = open_with(with_edits(reading, request));
  // A base is the input's if that is a delta, even in tensors that are left out.
  const bool is_part = request.file != "-" && !(request.select.empty() && request.exclude.empty());
  const bool makes_delta = !reading.base.is_null() &&
                           !any_stored((is_part ? open_with(reading) : archive).tree(), &Storage::needs_base);

  std::optional<DeferredSignals> signals;
  if (is_ordinary_file(out)) signals.emplace();
  ProgressBar bar("Converting");
  keg::convert(archive, out == "-" ? Output(Descriptor{STDOUT_FILENO}, "<stdout>") : Output(out),
               {.format = request.second_format,
                .compression = compression_named(request.compression),
                .base = makes_delta ? reading.base : Value(),
                .checksum = !request.no_checksum,
                .durable = !request.no_sync,
                .atomic = !request.no_atomic,
                .drop_unsupported = request.drop_unsupported,
                .threads = request.threads,
                .progress = [&](std::uint64_t done, std::uint64_t total) { bar.update(done, total); },
                .cancelled = [] { return caught_signal != 0; },
                .max_shard_size = max_shard_size});
  bar.clear();
  if (request.second_format.empty() && max_shard_size == 0 && is_ordinary_file(out))
    mention_default_format(out);
  return Status::kGood;
}

}  // namespace keg::cli
