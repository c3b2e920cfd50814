#include "cli/arguments.hpp"

#include <CLI/CLI.hpp>

#include "cli/terminal.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::cli {
namespace {

constexpr const char* kMainExamples = R"(Examples:
  keg ls model.safetensors
  keg show run.keg 'model.embed.weight[0:2, :8]'
  keg verify checkpoints/*.keg
  keg diff step100.keg step200.keg
  keg convert model.pt model.keg --compress

A file may be - for standard input or output. Formats are recognised by content.
Exit status: 0 good or equal, 1 damaged or different, 2 any other failure.
Run 'keg COMMAND --help' for a command's options.)";

constexpr const char* kLsExamples = R"(Only the header is read. Examples:
  keg ls model.gguf
  keg ls run.keg --json | jq -r '.tensors[].name')";

constexpr const char* kShowExamples =
    R"(Slices are NumPy's. A key in double quotes is exactly that string. Examples:
  keg show run.keg step
  keg show run.keg 'model.embed.weight[-1, ::2]'
  keg show run.keg '"a.b"'          the key "a.b", not b inside a
  keg show run.keg 'state."25"'     the string key "25", not the integer
  keg show array.npy '[:10]'        a file that is one tensor)";

constexpr const char* kStatsExamples =
    R"(NaN and Inf are counted, and left out of the other figures. Examples:
  keg stats model.safetensors
  keg stats run.keg optimizer --json)";

constexpr const char* kVerifyExamples =
    R"(Exit status: 0 all good, 1 a file is damaged, 2 a file could not be checked. Examples:
  keg verify checkpoints/*.keg
  keg verify step200.keg --base step100.keg)";

constexpr const char* kDiffExamples = R"(Values are paired by name, so the formats may differ.
Exit status: 0 equal, 1 different or damaged, 2 any other failure. Examples:
  keg diff step100.keg step200.keg
  keg diff model.pt model.safetensors --ignore-metadata)";

constexpr const char* kConvertExamples = R"(Examples:
  keg convert model.pt model.safetensors
  keg convert model.safetensors model.keg --compress
  keg convert run.keg weights.safetensors --drop-unsupported
  keg convert step2.keg delta2.keg --base step1.keg                     make a delta
  keg convert delta3.keg step3.keg --base step1.keg --base delta2.keg   rebuild from a chain
  keg convert run/step-9000 full.keg                                    export a step of a series
  keg convert run s3://bucket/model --to safetensors --select 'model.*' --rename 'model.=' \
      --dtype bf16 --max-shard-size 5GB                                 as a model that serves
  keg convert run.keg - --to safetensors | sha256sum)";

constexpr const char* kPruneExamples =
    R"(A step stays if any option keeps it, and the latest always does. With none, only what dead writers
left is removed. Examples:
  keg prune run --keep-last 3 --keep-every 1000 --dry-run
  keg prune s3://bucket/run --keep-best 1 --best-by loss --aside)";

constexpr const char* kFollowExamples =
    R"(FOLDER/model.safetensors is replaced atomically, and other files stay. Examples:
  keg follow s3://bucket/run /srv/model
  keg follow run model --branch model --once)";

void add_format(CLI::App& command, const std::string& flag, std::string& format, const std::string& help) {
  const std::vector<std::string_view> names = format_names();
  command.add_option(flag, format, help)
      ->type_name("FORMAT")
      ->check(CLI::IsMember(std::vector<std::string>(names.begin(), names.end())).description(""));
}

void add_operand(CLI::App& command, const std::string& name, std::string& text, const std::string& help,
                 bool required = true) {
  command.add_option(name, text, help)->type_name("")->required(required);
}

void add_reading_options(CLI::App& command, Request& request) {
  command.add_option("--base", request.bases, "The base of a delta. Repeat it for a chain, oldest first")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command.add_option("--threads", request.threads, "The most threads to use (default: as many as help)")
      ->type_name("N")
      ->check(CLI::Range(0, 4096).description(""));
}

void add_editing_options(CLI::App& command, Request& request) {
  const auto add_repeated = [&](const char* flag, std::vector<std::string>& words, const char* kind,
                                const char* help) {
    command.add_option(flag, words, help)->type_name(kind)->allow_extra_args(false);
  };
  add_repeated("--select", request.select, "GLOB", "Take only the names that match. It can be repeated");
  add_repeated("--exclude", request.exclude, "GLOB", "Leave out the names that match. It can be repeated");
  add_repeated("--rename", request.rename, "OLD=NEW", "Replace a prefix of the names. It can be repeated");
  command.add_option("--dtype", request.dtype, "Cast floating and quantised tensors, as to bf16, f16 or f32")
      ->type_name("DTYPE");
}

void add_writing_options(CLI::App& command, Request& request) {
  add_format(command, "--to", request.second_format, "OUT's format (default: by its extension, else keg)");
  command
      .add_flag("--compress{auto}", request.compression,
                "Compress losslessly. --compress=zstd is slower, and general")
      ->check(CLI::IsMember({"auto", "zstd"}).description(""));
  command
      .add_option("--max-shard-size", request.max_shard_size,
                  "Make OUT a folder of shards of this size, such as 5GB")
      ->type_name("SIZE");
  command.add_flag("--no-checksum", request.no_checksum, "Leave checksums out, where the format allows it");
  command.add_flag("--drop-unsupported", request.drop_unsupported, "Leave out what OUT's format cannot hold");
  command.add_flag("--no-sync", request.no_sync, "Do not wait until OUT is on the disk");
  command.add_flag("--no-atomic", request.no_atomic, "Write OUT in place, on a mount that cannot rename");
}

void add_pruning_options(CLI::App& command, Request& request) {
  CheckpointOptions& series = request.series;
  const auto add_count = [&](const char* flag, std::int64_t& count, const char* help) {
    return command.add_option(flag, count, help)
        ->type_name("N")
        ->check(CLI::Range(std::int64_t{1}, INT64_MAX).description(""));
  };
  add_count("--keep-last", series.keep_last, "Keep the last N steps");
  add_count("--keep-every", series.keep_every, "Keep the steps that are multiples of N");
  add_count("--keep-best", series.keep_best, "Keep the N best steps")
      ->needs(command.add_option("--best-by", series.best_by, "The metric that makes a step the best")
                  ->type_name("NAME"));
  const auto set_mode = [&series](const std::string& mode) {
    series.best_mode = mode == "max" ? Best::kMax : Best::kMin;
  };
  command.add_option_function<std::string>("--best-mode", set_mode, "min (the default) or max")
      ->type_name("MODE")
      ->check(CLI::IsMember({"min", "max"}).description(""));
  command.add_flag("--aside", request.pruning.aside, "Remove the steps that were set aside too");
  command.add_flag("-n,--dry-run", request.pruning.dry_run, "Say what would be removed, and change nothing");
  command.add_flag("--take-over", request.pruning.take_over,
                   "Go on although a writer may be running, and stop it");
  command.add_flag("--json", request.json, "Print JSON");
}

void describe_commands(CLI::App& app, Invocation& invocation) {
  Request& request = invocation.request;
  std::string formats = "\n\nFormats:";
  for (const std::string_view name : format_names()) (formats += ' ') += name;

  const auto add_command = [&](const char* name, Status (*run)(const Request&), const char* help,
                               const char* examples) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help)->footer(examples + formats)->group("Commands");
    command.callback([&invocation, run] { invocation.command = run; });
    if (run != convert) command.add_flag("--json", request.json, "Print JSON");
    if (run != diff)
      add_format(command, "--from", request.format, "The input's format (default: by content)");
    add_reading_options(command, request);
    return command;
  };
  const std::string file_help = "A file, the folder of a sharded model or of a series, or -";

  CLI::App& listing =
      add_command("ls", ls, "List the tensors, values and metadata, or the steps of a series", kLsExamples);
  add_operand(listing, "FILE", request.file, file_help);

  CLI::App& showing = add_command("show", show, "Print a value, a tensor or a slice of one", kShowExamples);
  add_operand(showing, "FILE", request.file, file_help);
  add_operand(showing, "PATH", request.path, "A name as ls prints it, with an optional [slice]", false);
  showing.add_flag("--all", request.all, "Print every element of a large tensor, as --json does");

  CLI::App& measuring = add_command(
      "stats", stats, "Print each tensor's range, mean, NaN and Inf counts and histogram", kStatsExamples);
  add_operand(measuring, "FILE", request.file, file_help);
  add_operand(measuring, "PATH", request.path, "Only the tensors at or under this name", false);

  CLI::App& verifying =
      add_command("verify", verify, "Check every byte, and list the damage", kVerifyExamples);
  verifying.add_option("FILE", request.files, file_help)->type_name("")->required();

  CLI::App& comparing =
      add_command("diff", diff, "Say what differs between two files, and by how much", kDiffExamples);
  add_operand(comparing, "A", request.file, file_help);
  add_operand(comparing, "B", request.second_file, file_help);
  add_format(comparing, "--from-a", request.format, "A's format (default: by content)");
  add_format(comparing, "--from-b", request.second_format, "B's format (default: by content)");
  comparing.add_flag("--ignore-metadata", request.ignore_metadata, "Compare only tensors and values");

  CLI::App& converting =
      add_command("convert", convert, "Write a file in another format or dtype, in shards, or as a delta",
                  kConvertExamples);
  add_operand(converting, "IN", request.file, file_help);
  add_operand(converting, "OUT", request.second_file, "The file or the folder of shards to write, or -");
  converting.add_option("--step", request.step, "The step to take from a series (default: the latest)")
      ->type_name("N");
  add_editing_options(converting, request);
  add_writing_options(converting, request);

  CLI::App& pruning = *app.add_subcommand("prune", "Remove old steps from a series")
                           ->footer(kPruneExamples)
                           ->group("Commands");
  pruning.callback([&invocation] { invocation.command = prune; });
  add_operand(pruning, "RUN", request.file, "The folder of a series");
  add_pruning_options(pruning, request);

  CLI::App& following =
      *app.add_subcommand("follow", "Keep a safetensors folder at the newest step of a series")
           ->footer(kFollowExamples)
           ->group("Commands");
  following.callback([&invocation] { invocation.command = follow; });
  add_operand(following, "RUN", request.file, "The folder of a series");
  add_operand(following, "FOLDER", request.second_file, "The local folder to keep");
  following
      .add_option("--branch", request.following.branch,
                  "Take only the tensors under this name, and drop it from theirs")
      ->type_name("NAME");
  following.add_flag("--once", request.once, "Bring FOLDER up to date, and end");

  app.footer(kMainExamples + formats);
}

Invocation printing(const std::string& text) {
  return {[text](const Request&) { return print("{}", text), Status::kGood; }, {}};
}

}  // namespace

Invocation parse_arguments(int argc, const char* const* argv) {
  Invocation invocation;
  CLI::App app("Inspect, check, compare and convert files of tensors.", "keg");
  app.set_version_flag("--version", "keg " TENSORKEG_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("REQUIRED", "");
  app.get_formatter()->column_width(24);
  describe_commands(app, invocation);

  std::string mistake = "name a command";
  try {
    app.parse(argc, argv);
    if (invocation.command) return invocation;
  } catch (const CLI::CallForVersion& version) {
    return printing(std::string(version.what()) + '\n');
  } catch (const CLI::CallForHelp&) {
    return printing(app.help());
  } catch (const CLI::ParseError& error) {
    mistake = printable(error.what());
  }
  const std::vector<CLI::App*> named = app.get_subcommands();
  mistake +=
      named.empty() ? "\n\n" + app.help() : "\nRun 'keg " + named[0]->get_name() + " --help' for usage.";
  return {[mistake](const Request&) { return print_error(mistake), Status::kFailed; }, {}};
}

}  // namespace keg::cli
