#include "cli/json.hpp"

#include <rapidjson/memorystream.h>
#include <rapidjson/writer.h>

#include <cmath>
#include <limits>

#include "cli/names.hpp"
#include "cli/terminal.hpp"
#include "cli/values.hpp"

namespace keg::cli {

// RapidJSON's concept of an output stream.
struct OutputStream {
  using Ch = char;
  std::string buffer;

  void Put(char c) {
    buffer += c;
    if (buffer.size() >= 1 << 16) Flush();
  }
  void Flush() {
    write_output(buffer);
    buffer.clear();
  }
};

// RapidJSON's ASCII encoder finds this only by the stream's namespace.
inline void PutUnsafe(OutputStream& out, char c) { out.Put(c); }

namespace {

bool is_valid_text(std::string_view text) {
  rapidjson::MemoryStream in(text.data(), text.size());
  for (unsigned character = 0; in.Tell() < text.size();) {
    if (!rapidjson::UTF8<>::Decode(in, &character)) return false;
  }
  return true;
}

}  // namespace

struct Json::Impl {
  OutputStream out;
  rapidjson::Writer<OutputStream, rapidjson::UTF8<>, rapidjson::ASCII<>> writer{out};

  void number(const std::string& text) { writer.RawValue(text.data(), text.size(), rapidjson::kNumberType); }
};

Json::Json() : impl_(std::make_unique<Impl>()) {}
Json::~Json() = default;

Json& Json::begin_object() { return impl_->writer.StartObject(), *this; }
Json& Json::end_object() { return impl_->writer.EndObject(), *this; }
Json& Json::begin_array() { return impl_->writer.StartArray(), *this; }
Json& Json::end_array() { return impl_->writer.EndArray(), *this; }
Json& Json::key(std::string_view name) { return string(name), *this; }

void Json::string(std::string_view text) {
  const std::string valid = is_valid_text(text) ? std::string(text) : printable(text);
  if (valid.size() > std::numeric_limits<rapidjson::SizeType>::max()) {
    throw Error(Code::kLimit, "a string of 4 GiB or more cannot be printed as JSON");
  }
  impl_->writer.String(valid.data(), static_cast<rapidjson::SizeType>(valid.size()));
}

void Json::map(const Map& entries) {
  // JSON's keys are all strings, so a map with both 25 and "25" has its string keys put in quotes.
  bool collides = false;
  for (const Entry& entry : entries) {
    collides = collides || (entry.key.is_int() && entries.find(to_string(Path(entry.key))) != nullptr);
  }
  begin_object();
  for (const auto& [name, item] : entries) {
    field(collides && !name.is_int() ? cli::quoted(name.text()) : to_string(Path(name)), item);
  }
  end_object();
}

Json& Json::value(const Value& value) {
  using Kind = Value::Kind;
  switch (value.kind()) {
    case Kind::kNull:
      impl_->writer.Null();
      break;
    case Kind::kBool:
      impl_->writer.Bool(value.as_bool());
      break;
    case Kind::kInt:
      if (const std::string text = integer_text(value); text.find('x') == std::string::npos) {
        impl_->number(text);
      } else {
        string(text);
      }
      break;
    case Kind::kFloat:
      if (const double number = value.as_float(); std::isfinite(number)) {
        impl_->number(float_text(number));
      } else {
        string(std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
      }
      break;
    case Kind::kString:
      string(value.as_string());
      break;
    case Kind::kBytes:
      string(hex_text(value.as_bytes()));
      break;
    case Kind::kTensor:
      return begin_object().dtype_and_shape(value.as_tensor()).end_object();
    case Kind::kList:
    case Kind::kTuple:
      begin_array();
      for (const Value& item : value.as_list()) this->value(item);
      return end_array();
    case Kind::kMap:
      map(value.as_map());
      break;
    case Kind::kRecord:
      return this->value(value.as_record().value);
  }
  return *this;
}

Json& Json::name_and_path(std::string_view name, const Path& path) {
  field("name", name).key("path").begin_array();
  for (const Key& step : path) value(step.is_int() ? Value(step.number()) : Value(step.text()));
  return end_array();
}

Json& Json::dtype_and_shape(const Tensor& tensor) {
  return field("dtype", tensor.dtype().name())
      .field("shape", List(tensor.shape().begin(), tensor.shape().end()));
}

void Json::finish() {
  impl_->out.Put('\n');
  impl_->out.Flush();
}

}  // namespace keg::cli
