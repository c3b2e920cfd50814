#include <chrono>
#include <filesystem>
#include <memory>

#include "serial/checks.hpp"
#include "tensorkeg/serial/value.hpp"

// portable.cc checks the names themselves, under each compiler.
namespace keg::test::names {

enum class Access : std::uint32_t { kRead = 1, kWrite = 2, kHigh = 1 << 20, kFar = 1 << 21 };
struct Opaque {
  int a;
  bool operator==(const Opaque&) const = default;
};

}  // namespace keg::test::names

template <>
struct keg::Names<keg::test::names::Access> {
  using enum test::names::Access;
  static constexpr Named<test::names::Access> kValues[] = {{kHigh, "high"}, {kWrite, "w"}, {kWrite, "write"}};
};
template <>
struct keg::Names<keg::test::names::Opaque> {
  static constexpr std::string_view kName = "thing";
};

namespace keg::test::names {

using namespace std::chrono_literals;
using wire::Native, wire::Oxicode, wire::Plugin;

template <class T>
void expect_form(const T& typed, const Value& tree) {
  EXPECT_EQ(to_value(typed), tree);
  EXPECT_TRUE(from_value<T>(tree) == typed);
}

TEST(Names, AValueWithNoNameKeepsItsNumber) {
  expect_form(Access::kRead, "kRead");
  expect_form(Access::kWrite, "w");
  expect_form(Access::kHigh, "high");
  expect_form(Access::kFar, 1 << 21);
  expect_form(Access{3}, 3);
  EXPECT_EQ(from_value<Access>("write"), Access::kWrite);
  EXPECT_EQ(from_value<Access>(2), Access::kWrite);
  EXPECT_FAILS(from_value<Access>(""), Code::kMismatch, "no enumerator");
  EXPECT_FAILS(from_value<Access>(-1), Code::kMismatch, "out of range");
}

TEST(Names, AlternativesThatShareANameKeepTheirPositions) {
  using Choice = std::variant<int, Opaque, int>;
  expect_form(Choice(Opaque{1}), Value::tuple({"thing", Map{{"a", 1}}}));
  expect_form(Choice(std::in_place_index<2>, 5), Value::tuple({2, 5}));
  EXPECT_FAILS(from_value<Choice>(Value::tuple({"i32", 5})), Code::kMismatch, "no alternative \"i32\"");
  EXPECT_FAILS(from_value<Choice>(Value::tuple({"", 5})), Code::kMismatch, "no alternative");
  EXPECT_FAILS(from_value<Choice>(Value::tuple({3, 5})), Code::kMismatch, "no alternative 3");
}

struct Link {
  std::uint8_t number = 0;
  std::shared_ptr<Link> next;
};

TEST(Wrappers, APointerIsAnOptional) {
  const Link chain{1, std::make_shared<Link>(Link{2, nullptr})};
  EXPECT_EQ(to_hex(encode(chain)), "020101020200");
  EXPECT_EQ(to_hex(encode<Oxicode>(std::make_unique<const int>(1))), "0102");
  EXPECT_EQ(to_value(chain), Value(Map{{"number", 1}, {"next", Map{{"number", 2}, {"next", nullptr}}}}));
  EXPECT_EQ(decode<Link>(encode(chain)).next->number, 2);
  EXPECT_EQ(from_value<Link>(to_value(chain)).next->number, 2);
  EXPECT_EQ(*from_value<std::unique_ptr<const int>>(7), 7);
  EXPECT_EQ(to_value(std::make_unique<std::optional<int>>()), Value::tuple({nullptr}));
  EXPECT_EQ(to_value(std::optional(std::shared_ptr<int>())), Value::tuple({nullptr}));
}

TEST(Wrappers, OnlyAnObjectWithOneOwnerIsReused) {
  auto alone = std::make_unique<int>(1);
  const int* place = alone.get();
  decode_into(encode(std::optional(2)), alone);
  EXPECT_EQ(std::pair(static_cast<const int*>(alone.get()), *alone), std::pair(place, 2));
  serial::take_into(Value(), alone);
  EXPECT_EQ(alone, nullptr);

  const auto other = std::make_shared<int>(1);
  auto shared = other;
  serial::take_into(2, shared);
  EXPECT_EQ(std::pair(*other, *shared), std::pair(1, 2));
}

TEST(Wrappers, ACycleIsRefused) {
  const auto loop = std::make_shared<Link>();
  loop->next = loop;
  EXPECT_FAILS(to_value(*loop), Code::kLimit, "\"next.next.", "cycle");
  EXPECT_FAILS(encoded_size(*loop), Code::kLimit, "cycle");
  Bytes buffer(4096);
  EXPECT_FAILS(encode_into(buffer, *loop), Code::kLimit, "max_depth");
  loop->next.reset();
  Bytes deep;
  for (int i = 0; i < 100'000; ++i) deep.insert(deep.end(), {std::byte{2}, std::byte{0}, std::byte{1}});
  EXPECT_FAILS(decode<Link>(deep), Code::kLimit, "max_depth");
}

TEST(Wrappers, ATimeKeepsItsUnitInATree) {
  using Frames = std::chrono::duration<std::int16_t, std::ratio<1, 30>>;
  expect_hex<Plugin>(Frames(3), "0300");
  expect_hex<Native>(std::chrono::sys_seconds(2s), "0200000000000000");
  expect_form(250ms, Value::tuple({250, "ms"}));
  expect_form(Frames(3), Value::tuple({3, "1/30 s"}));
  expect_form(std::chrono::sys_seconds(2s), Value::tuple({2, "s"}));

  EXPECT_EQ(from_value<std::chrono::milliseconds>(to_value(Frames(-3))), -100ms);
  EXPECT_EQ(from_value<std::chrono::duration<double>>(to_value(250ms)).count(), 0.25);
  EXPECT_FAILS(from_value<std::chrono::seconds>(to_value(250ms)), Code::kMismatch,
               "250 ms is not a whole number of s");
  EXPECT_FAILS(from_value<Frames>(to_value(1h)), Code::kMismatch, "out of range");
  EXPECT_FAILS(from_value<Frames>(Value::tuple({INT64_MAX, "9223372036854775807/1 s"})), Code::kMismatch,
               "out of range");
  for (const char* unit : {"", "1/0 s", "-1/2 s", "1/2", "weeks", "1"})
    EXPECT_FAILS(from_value<Frames>(Value::tuple({1, unit})), Code::kMismatch, "not a unit of time");
}

TEST(Wrappers, APathIsAString) {
  expect_hex<Plugin>(std::filesystem::path("a/b"), "612f6200");
  expect_form(std::filesystem::path("a/b"), "a/b");
}

class Module {
 public:
  Module() = default;
  explicit Module(std::uint8_t id) : id_(id) {}
  bool operator==(const Module&) const = default;

 private:
  std::uint8_t id_ = 0;

 public:
  using KegFields = Fields<&Module::id_>;
};

struct Linear : Module {
  std::uint8_t width = 0;
  bool operator==(const Linear&) const = default;
  using KegFields = Fields<kBase<Module>, &Linear::width>;
};

struct Frozen : Linear {
  using KegFields = Fields<kBase<Linear>>;
};

TEST(Bases, ABaseIsOneField) {
  const Linear linear{Module(1), 2};
  expect_hex<Native>(linear, "02 0101 02");
  expect_hex<Plugin>(Frozen{linear}, "01 02");
  expect_form(linear, Map{{"Module", Map{{"id_", 1}}}, {"width", 2}});
  EXPECT_TRUE(decode<Linear>(from_hex("01 0107")) == (Linear{Module(7), 0}));
}

}  // namespace keg::test::names
