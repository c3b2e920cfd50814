#include "options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <limits>

#include "core/once.hpp"
#include "tensorkeg/s3.hpp"
#include "values.hpp"

namespace keg::capi {
namespace {

// What an option's value must be. The value itself is never shown, since it may be a secret.
struct Wanted {
  std::string what;
};

void parse(const Value& given, Value& field) { field = given; }

void parse(const Value& given, std::string& field) {
  if (given.kind() != Value::Kind::kString) throw Wanted{"text"};
  field = given.as_string();
}

void parse(const Value& given, bool& field) {
  field = given == "true" || given == true;
  if (!field && given != "false" && given != false) throw Wanted{R"("true" or "false")"};
}

std::string digits_of(const Value& given) {
  if (given.kind() == Value::Kind::kInt && !given.is_big_int()) return std::to_string(given.as_int());
  return given.kind() == Value::Kind::kString ? given.as_string() : "";
}

template <std::integral T>
void parse(const Value& given, T& field) {
  const std::string text = digits_of(given);
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), field);
  if (failure != std::errc() || end != text.data() + text.size() || std::cmp_less(field, 0))
    throw Wanted{fmt::format("a whole number from 0 to {}", std::numeric_limits<T>::max())};
}

void parse(const Value& given, std::optional<DType>& field) {
  if (given.kind() == Value::Kind::kString) field = DType::from_name(given.as_string());
  if (!field) throw Wanted{R"(the name of a dtype, such as "bf16")"};
}

void parse(const Value& given, std::vector<std::string>& field) {
  const bool is_several = given.kind() == Value::Kind::kList || given.kind() == Value::Kind::kTuple;
  for (const Value& item : is_several ? given.as_list() : List{given}) {
    if (item.kind() != Value::Kind::kString) throw Wanted{"text, or a list of strings"};
    field.push_back(item.as_string());
  }
  // To the library, none would mean all.
  if (field.empty()) throw Wanted{"text, or a list of at least one string"};
}

void parse(const Value& given, std::vector<std::pair<std::string, std::string>>& field) {
  const char* what = "a map from strings to strings";
  if (given.kind() != Value::Kind::kMap) throw Wanted{what};
  for (const auto& [from, to] : given.as_map()) {
    if (from.is_int() || to.kind() != Value::Kind::kString) throw Wanted{what};
    field.emplace_back(from.text(), to.as_string());
  }
}

[[noreturn]] void refuse(const char* name, const std::string& what) {
  throw Misuse{fmt::format(R"(the option "{}" must be {})", name, what)};
}

const keg_options& or_none(const keg_options* options) {
  return options != nullptr ? checked(options, "options") : once([] { return keg_options(); });
}

}  // namespace

Options::Options(const keg_options* options) : given_(or_none(options)) {}

const Value* Options::find(const char* name) {
  if (given_.values.empty()) return nullptr;
  known_.insert(name);
  const auto found = given_.values.find(name);
  return found == given_.values.end() ? nullptr : &found->second;
}

template <class T>
void Options::take(const char* name, T& field) {
  try {
    if (const Value* given = find(name)) parse(*given, field);
  } catch (const Wanted& wanted) {
    refuse(name, wanted.what);
  }
}

template <class T>
void Options::take_choice(const char* name, T& field,
                          std::initializer_list<std::pair<const char*, T>> choices) {
  const Value* given = find(name);
  if (given == nullptr) return;
  std::vector<const char*> words;
  for (const auto& [word, meaning] : choices) {
    field = meaning;
    if (*given == word) return;
    words.push_back(word);
  }
  refuse(name, fmt::format(R"(one of "{}")", fmt::join(words, R"(", ")")));
}

void Options::take_size(const char* name, std::uint64_t& field) {
  try {
    if (const Value* given = find(name)) field = parse_size(digits_of(*given));
  } catch (const Error&) {
    refuse(name, R"(a size, such as "4096", "5GB" or "1.5 GiB")");
  }
}

void Options::take_base(Value& base) {
  take("base", base);
  // As a tree it has no tensors, so the save would be no delta.
  if (base.kind() == Value::Kind::kString)
    refuse("base", "a tree, such as that of an open file, and not a path");
}

void Options::take_limits(Limits& limits) {
  take("max_depth", limits.max_depth);
  take("max_entries", limits.max_entries);
  take_size("max_header_bytes", limits.max_header_bytes);
  take_size("max_inflated_bytes", limits.max_inflated_bytes);
}

void Options::refuse_the_rest() const {
  for (const auto& [name, value] : given_.values) {
    if (known_.contains(name)) continue;
    throw Misuse{fmt::format(R"(it has no option "{}" here, only {})", name, fmt::join(known_, ", "))};
  }
}

Location Options::location(const char* path_or_url) {
  const std::string_view text = present(path_or_url, "location");
  if (!text.starts_with("s3://")) return path_or_url;
  S3Options s3;
  take("s3_endpoint", s3.endpoint);
  take("s3_region", s3.region);
  take("s3_profile", s3.profile);
  take("s3_ca_bundle", s3.ca_bundle);
  take("s3_anonymous", s3.anonymous);
  S3Credentials keys;
  take("s3_access_key_id", keys.access_key_id);
  take("s3_secret_access_key", keys.secret_access_key);
  take("s3_session_token", keys.session_token);
  if (!keys.access_key_id.empty() && !keys.secret_access_key.empty()) {
    s3.credentials = [keys] { return std::optional(keys); };
  } else if (!(keys.access_key_id + keys.secret_access_key + keys.session_token).empty()) {
    throw Misuse{R"(keys need both "s3_access_key_id" and "s3_secret_access_key")"};
  }
  return s3_location(text, std::move(s3));
}

ReadOptions Options::for_reading(Into into, ReadOptions options) {
  options.progress = given_.progress;
  options.cancelled = given_.cancelled;
  take("threads", options.threads);
  take_size("memory_budget", options.memory_budget);
  if (into != Into::kNothing) take("verify", options.verify);
  if (into == Into::kNewMemory) take("mmap", options.mmap);
  if (into == Into::kTensors) {
    take("check_first", options.check_first);
    take("cast", options.cast);
  }
  refuse_the_rest();
  return options;
}

ReadOptions Options::for_decoding(Into into, ReadOptions options) {
  take_base(options.base);
  take_limits(options.limits);
  return for_reading(into, std::move(options));
}

ReadOptions Options::for_opening(Into into) {
  ReadOptions options;
  take("format", options.format);
  if (into == Into::kTensors) take("strict", options.strict);
  take("select", options.select);
  take("exclude", options.exclude);
  take("rename", options.rename);
  take("dtype", options.dtype);
  return for_decoding(into, std::move(options));
}

WriteOptions Options::for_encoding(WriteOptions options) {
  options.progress = given_.progress;
  options.cancelled = given_.cancelled;
  take("metadata", options.metadata);
  take_choice("compression", options.compression,
              {{"none", Compression::kNone}, {"auto", Compression::kAuto}, {"zstd", Compression::kZstd}});
  take_base(options.base);
  take_choice("deltas", options.deltas, {{"smallest", Deltas::kSmallest}, {"overwrite", Deltas::kOverwrite}});
  take("threads", options.threads);
  take_limits(options.limits);
  refuse_the_rest();
  return options;
}

WriteOptions Options::for_writing() {
  WriteOptions options;
  take("format", options.format);
  take("checksum", options.checksum);
  take("durable", options.durable);
  take("atomic", options.atomic);
  take("drop_unsupported", options.drop_unsupported);
  take_size("memory_budget", options.memory_budget);
  take_size("max_shard_size", options.max_shard_size);
  return for_encoding(std::move(options));
}

CheckpointOptions Options::for_series() {
  CheckpointOptions options;
  take("keep_last", options.keep_last);
  take("keep_every", options.keep_every);
  take("keep_best", options.keep_best);
  take("best_by", options.best_by);
  take_choice("best_mode", options.best_mode, {{"min", Best::kMin}, {"max", Best::kMax}});
  take("full_every", options.full_every);
  options.write = for_writing();
  return options;
}

FollowOptions Options::for_following() {
  if (given_.progress) throw Misuse{"it takes no progress callback"};
  FollowOptions options{.cancelled = given_.cancelled};
  take("branch", options.branch);
  take("names", options.names);
  take("threads", options.threads);
  take_limits(options.limits);
  refuse_the_rest();
  return options;
}

}  // namespace keg::capi

using namespace keg::capi;

keg_status keg_options_new(keg_options** out, keg_error** error) {
  return giving(out, error, [] { return new keg_options; });
}

keg_status keg_options_set(keg_options* options, const char* name, const char* text, keg_error** error) {
  return guarded(error, [&] {
    checked(options, "options").values.insert_or_assign(present(name, "name"), present(text, "text"));
  });
}

keg_status keg_options_set_value(keg_options* options, const char* name, const keg_value* value,
                                 keg_error** error) {
  return guarded(error, [&] {
    checked(options, "options").values.insert_or_assign(present(name, "name"), value_of(value, "value"));
  });
}

keg_status keg_options_set_callbacks(keg_options* options, keg_progress_callback progress,
                                     keg_cancel_callback cancelled, void* context, keg_error** error) {
  return guarded(error, [&] {
    checked(options, "options").progress = {};
    options->cancelled = {};
    if (progress != nullptr) options->progress = std::bind_front(progress, context);
    if (cancelled != nullptr) options->cancelled = std::bind_front(cancelled, context);
  });
}
