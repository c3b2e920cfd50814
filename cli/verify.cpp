#include <algorithm>

#include "cli/commands.hpp"
#include "cli/inputs.hpp"
#include "cli/json.hpp"
#include "cli/listing.hpp"
#include "cli/terminal.hpp"
#include "tensorkeg/sharded.hpp"

namespace keg::cli {
namespace {

struct Damage {
  std::string name;
  Path path;
  std::string problem;
};

struct Report {
  Status status = Status::kGood;
  std::string format{};
  Verified verified{};
  bool checks_header = false;
  bool checks_data = false;
  bool lacks_base = false;
  std::string problem{};
  std::vector<Damage> damaged{};
};

// A check of the whole stops at the first fault, so each tensor is then checked by itself.
void list_damage(const Archive& archive, ProgressBar& bar, Report& report) {
  const std::vector<Item> items = items_of(archive.tree());
  const std::vector<std::size_t> first = first_ties(items);
  std::uint64_t total = 0;
  for (const Item& item : items) total += item.tensor() != nullptr ? item.tensor()->byte_size() : 0;
  std::uint64_t done = 0;
  std::vector<std::string> problems(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].tensor() == nullptr) continue;
    try {
      if (first[i] == i) archive.verify(items[i].path);
    } catch (const Error& error) {
      if (status_of(error) != Status::kDamagedOrDifferent && error.code() != Code::kBase) throw;
      problems[i] = explain(error);
    }
    if (!problems[first[i]].empty())
      report.damaged.push_back({items[i].name, items[i].path, problems[first[i]]});
    bar.update(done += items[i].tensor()->byte_size(), total);
  }
}

// A file to check, and how to open it.
struct Part {
  std::string name;
  std::function<Archive(const ReadOptions&)> open;
  bool is_step = false;
};

Report check(const Part& part, ReadOptions options) {
  Report report;
  ProgressBar bar("Verifying");
  options.progress = [&](std::uint64_t done, std::uint64_t total) {
    if (report.status == Status::kGood) bar.update(done, total);
  };
  std::optional<Archive> archive;
  try {
    archive = part.open(options);
    report.format = archive->format();
    report.verified = archive->verify();
    report.checks_header = archive->checks_header();
    for_each_leaf(archive->tree(), [&](const Path&, const Value& leaf) {
      report.checks_data = report.checks_data || (leaf.is_tensor() && leaf.as_tensor().byte_size() != 0 &&
                                                  storage_or_plain(leaf.as_tensor()).has_checksum);
    });
    report.lacks_base = any_stored(archive->tree(), &Storage::lacks_base);
  } catch (const Error& error) {
    // A step finds its own base, so a fault in that is damage to the series.
    const bool lost_parent = part.is_step && error.code() == Code::kBase;
    report.status = lost_parent ? Status::kDamagedOrDifferent : status_of(error);
    report.problem = explain(error);
    if (lost_parent) return report;
  }
  try {
    if (archive && report.status == Status::kDamagedOrDifferent) list_damage(*archive, bar, report);
  } catch (const Error& error) {
    if (explain(error) != report.problem) report.problem += "; " + explain(error);
  }
  return report;
}

// The steps of a series, or the files of a folder that has several. Anything else is opened by the name that
// was given.
std::vector<Part> parts_of(const std::string& given, const Request& request) {
  const auto plain = [&](const std::string& file) {
    return Part{file, [&request, file](const ReadOptions& options) {
                  return open_input(file, request.format, options);
                }};
  };
  std::vector<Part> parts;
  try {
    if (is_series(given)) {
      const auto series = std::make_shared<const Checkpoints>(given);
      for (const StepInfo& step : series->describe()) {
        const auto open = [series, step](const ReadOptions& options) { return series->open(step, options); };
        if (!step.is_aside)
          parts.push_back({fmt::format("{}{}step-{}", Location::name_of(given),
                                       given.ends_with('/') ? "" : "/", step.step),
                           open, true});
      }
      if (!parts.empty()) return parts;
    }
    for (const Location& file : given == "-" ? std::vector<Location>() : files_of(given))
      parts.push_back(plain(file.name()));
  } catch (const Error& error) {
    return {{given, [error](const ReadOptions&) -> Archive { throw error; }}};
  }
  return parts.size() > 1 ? parts : std::vector{plain(given)};
}

bool is_checked(const Report& report) {
  return report.checks_header && report.verified.unchecked_tensors == 0;
}

std::string_view verdict(const Report& report) {
  if (report.status != Status::kGood) return report.status == Status::kFailed ? "failed" : "damaged";
  return is_checked(report) ? "ok" : "unchecked";
}

// The library's messages start with the file, which the line already names.
std::string_view without_file(std::string_view message, const std::string& name) {
  return message.starts_with(name + ": ") ? message.substr(name.size() + 2) : message;
}

void print_text(const std::string& file, const Report& report) {
  const std::string name = file_text(file);
  const auto [tensors, bytes, unchecked] = report.verified;
  if (report.status == Status::kFailed) {
    print_error(report.problem);
  } else if (!report.damaged.empty()) {
    print("{}: DAMAGED in {}\n", name, count_text(report.damaged.size(), "tensor"));
    bool listed = false;
    for (const Damage& damage : report.damaged) {
      const std::string_view problem = without_file(damage.problem, name);
      const bool named = problem.find(cli::quoted(to_string(damage.path))) != std::string_view::npos;
      print("  {}{}\n", named ? "" : damage.name + ": ", problem);
      listed = listed || damage.problem == report.problem;
    }
    if (!listed) print("  {}\n", without_file(report.problem, name));
  } else if (report.status != Status::kGood) {
    print("{}: DAMAGED: {}\n", name, without_file(report.problem, name));
  } else {
    print("{}: {} ({}, {}, {})", name, is_checked(report) ? "ok" : "readable", report.format,
          count_text(tensors, "tensor"), size_text(bytes));
    if (!report.checks_header && report.checks_data) {
      print(", but checksums do not cover all of it, so a changed dtype or a lost tensor would go unnoticed");
    } else if (!is_checked(report)) {
      print(", but {} no checksums, so changed values would go unnoticed",
            unchecked == tensors ? "it has" : fmt::format("in {} it has", count_text(unchecked, "tensor")));
    }
    print("{}\n", report.lacks_base ? "; it is a delta: pass --base to check its base too" : "");
  }
  flush_output();
}

void write_report(Json& json, const std::string& file, const Report& report) {
  json.begin_object()
      .field("file", Location::name_of(file))
      .field("status", verdict(report))
      .field("format", report.format.empty() ? Value() : Value(report.format));
  if (report.status == Status::kGood) {
    json.field("tensors", report.verified.tensors)
        .field("bytes", report.verified.bytes)
        .field("unchecked_tensors", report.verified.unchecked_tensors)
        .field("unchecked_base", report.lacks_base);
  } else {
    json.field("error", report.problem);
  }
  json.key("damaged").begin_array();
  for (const Damage& damage : report.damaged) {
    json.begin_object().name_and_path(damage.name, damage.path).field("error", damage.problem).end_object();
  }
  json.end_array().end_object();
}

}  // namespace

Status verify(const Request& request) {
  const ReadOptions options = read_options(request);
  Status worst = Status::kGood;
  Json json;
  if (request.json) json.begin_object().key("files").begin_array();
  for (const std::string& given : request.files) {
    for (const Part& part : parts_of(given, request)) {
      const Report report = check(part, options);
      worst = std::max(worst, report.status);
      if (request.json) {
        write_report(json, part.name, report);
      } else {
        print_text(part.name, report);
      }
    }
  }
  if (request.json) json.end_array().field("ok", worst == Status::kGood).end_object().finish();
  return worst;
}

}  // namespace keg::cli
