// Targets for the typed serializer, one for each encoding, and one for structs in files.

#include "tensorkeg/serial.hpp"

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <sstream>
#include <variant>

#include "core/text.hpp"
#include "fuzz/targets.hpp"
#include "tensorkeg/serial/envelope.hpp"
#include "tensorkeg/serial/stream.hpp"
#include "tensorkeg/typed.hpp"

namespace keg::fuzz {
namespace {

enum class Mode : std::uint16_t { kOff, kOn };

struct Padded {
  bool flag = true;
  double number = 1.5;
  Mode mode = Mode::kOn;
};

struct Node {
  std::string name;
  std::vector<Node> children;
};

/// What every encoding holds.
struct Plain {
  std::int64_t number = -300;
  char32_t letter = U'é';
  std::array<std::int16_t, 2> pair{1, 2};
  std::vector<float> floats{1, 2, 3};
  std::vector<bool> bits{true, false};
  std::vector<Padded> structs{{}, {}};
  Node tree{"root", {{"leaf", {}}}};
};

struct Keyed {
  std::map<std::string, std::set<std::uint32_t>> map{{"a", {1, 70000}}, {"b", {}}};
  Tensor tensor = Tensor::share(nullptr, "abcdefghijkl", DType::kI16, {2, 3});
};

struct Choices {
  std::vector<std::optional<std::string>> optional{"a", std::nullopt};
  std::variant<std::uint8_t, std::string, Padded> variant = Padded();
  __int128_t wide = -(__int128_t{1} << 100);
  std::unique_ptr<Padded> pointer = std::make_unique<Padded>();
  std::chrono::milliseconds time{5};
};

template <class W, class T>
bool decodes(Data bytes) {
  T value{};
  T streamed{};
  Decoder<W> in(bytes);
  std::istringstream stream{std::string(as_text(bytes))};
  const bool is_valid = in.try_read(value);
  require(static_cast<bool>(try_decode_into<W>(stream, streamed)) == is_valid,
          "a stream decodes as memory does");
  if (!is_valid) return false;
  // Bytes are compared, since a NaN does not equal itself.
  const Bytes again = encode<W>(value);
  require(encode<W>(streamed) == again, "a stream gives the value that memory does");
  require(encode<W>(decode<T, W>(again)) == again, "a value decodes to what was encoded");
  return true;
}

/// An input is tried as each of the types.
template <class W, class... T>
Target target(const char* name) {
  return {name, [](Data bytes) { return (0 + ... + int{decodes<W, T>(bytes)}) != 0; },
          [] { return std::vector<Bytes>{encode<W>(T())...}; }};
}

struct Stored {
  Plain plain;
  Keyed keyed;
  Choices choices;
};

bool loads(Data bytes) {
  const ReadOptions options{.limits = {.max_entries = 100'000, .max_inflated_bytes = 1 << 20},
                            .strict = false};
  Stored reused;
  reused.plain.number = 1;
  reused.plain.floats.resize(9);
  const Bytes before = encode(reused);
  try {
    load_into(bytes, reused, options);
  } catch (const Error&) {
    require(encode(reused) == before, "a load that fails changes nothing");
    return false;
  }
  require(encode(load<Stored>(bytes, options)) == encode(reused), "load_into gives the value that load does");
  return true;
}

bool unseals(Data bytes) {
  Plain plain;
  std::istringstream stream{std::string(as_text(bytes))};
  const bool is_valid = Decoder(bytes).try_read(sealed(plain));
  require(static_cast<bool>(try_decode_into(stream, sealed(plain))) == is_valid,
          "a stream opens as memory does");
  return is_valid;
}

std::vector<Bytes> stored_seeds() {
  std::vector<Bytes> seeds{{}, {}, encode(sealed(Plain()))};
  save(seeds[0], Stored());
  save(seeds[1], to_value(Stored()));
  return seeds;
}

}  // namespace

Targets serial_targets() {
  return {target<wire::Native, Plain, Keyed, Choices>("serial-native"),
          target<wire::Oxicode, Plain, Keyed, Choices>("serial-oxicode"),
          target<wire::Tvm, Plain, Keyed>("serial-tvm"),
          target<wire::Plugin, Plain>("serial-plugin"),
          {"serial-stored", [](Data bytes) { return unseals(bytes) || loads(bytes); }, stored_seeds}};
}

}  // namespace keg::fuzz
