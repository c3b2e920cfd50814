#pragma once

#include <cstddef>
#include <type_traits>

#include "tensorkeg/serial/bytes.hpp"

// C++20 can name the members of an aggregate only in a structured binding, which needs one spelling for each
// number of members.
#define KEG_REPEAT_1(f) f(1)
#define KEG_REPEAT_2(f) KEG_REPEAT_1(f), f(2)
#define KEG_REPEAT_3(f) KEG_REPEAT_2(f), f(3)
#define KEG_REPEAT_4(f) KEG_REPEAT_3(f), f(4)
#define KEG_REPEAT_5(f) KEG_REPEAT_4(f), f(5)
#define KEG_REPEAT_6(f) KEG_REPEAT_5(f), f(6)
#define KEG_REPEAT_7(f) KEG_REPEAT_6(f), f(7)
#define KEG_REPEAT_8(f) KEG_REPEAT_7(f), f(8)
#define KEG_REPEAT_9(f) KEG_REPEAT_8(f), f(9)
#define KEG_REPEAT_10(f) KEG_REPEAT_9(f), f(10)
#define KEG_REPEAT_11(f) KEG_REPEAT_10(f), f(11)
#define KEG_REPEAT_12(f) KEG_REPEAT_11(f), f(12)
#define KEG_REPEAT_13(f) KEG_REPEAT_12(f), f(13)
#define KEG_REPEAT_14(f) KEG_REPEAT_13(f), f(14)
#define KEG_REPEAT_15(f) KEG_REPEAT_14(f), f(15)
#define KEG_REPEAT_16(f) KEG_REPEAT_15(f), f(16)
#define KEG_REPEAT_17(f) KEG_REPEAT_16(f), f(17)
#define KEG_REPEAT_18(f) KEG_REPEAT_17(f), f(18)
#define KEG_REPEAT_19(f) KEG_REPEAT_18(f), f(19)
#define KEG_REPEAT_20(f) KEG_REPEAT_19(f), f(20)
#define KEG_REPEAT_21(f) KEG_REPEAT_20(f), f(21)
#define KEG_REPEAT_22(f) KEG_REPEAT_21(f), f(22)
#define KEG_REPEAT_23(f) KEG_REPEAT_22(f), f(23)
#define KEG_REPEAT_24(f) KEG_REPEAT_23(f), f(24)
#define KEG_REPEAT_25(f) KEG_REPEAT_24(f), f(25)
#define KEG_REPEAT_26(f) KEG_REPEAT_25(f), f(26)
#define KEG_REPEAT_27(f) KEG_REPEAT_26(f), f(27)
#define KEG_REPEAT_28(f) KEG_REPEAT_27(f), f(28)
#define KEG_REPEAT_29(f) KEG_REPEAT_28(f), f(29)
#define KEG_REPEAT_30(f) KEG_REPEAT_29(f), f(30)
#define KEG_REPEAT_31(f) KEG_REPEAT_30(f), f(31)
#define KEG_REPEAT_32(f) KEG_REPEAT_31(f), f(32)
#define KEG_REPEAT_33(f) KEG_REPEAT_32(f), f(33)
#define KEG_REPEAT_34(f) KEG_REPEAT_33(f), f(34)
#define KEG_REPEAT_35(f) KEG_REPEAT_34(f), f(35)
#define KEG_REPEAT_36(f) KEG_REPEAT_35(f), f(36)
#define KEG_REPEAT_37(f) KEG_REPEAT_36(f), f(37)
#define KEG_REPEAT_38(f) KEG_REPEAT_37(f), f(38)
#define KEG_REPEAT_39(f) KEG_REPEAT_38(f), f(39)
#define KEG_REPEAT_40(f) KEG_REPEAT_39(f), f(40)
#define KEG_REPEAT_41(f) KEG_REPEAT_40(f), f(41)
#define KEG_REPEAT_42(f) KEG_REPEAT_41(f), f(42)
#define KEG_REPEAT_43(f) KEG_REPEAT_42(f), f(43)
#define KEG_REPEAT_44(f) KEG_REPEAT_43(f), f(44)
#define KEG_REPEAT_45(f) KEG_REPEAT_44(f), f(45)
#define KEG_REPEAT_46(f) KEG_REPEAT_45(f), f(46)
#define KEG_REPEAT_47(f) KEG_REPEAT_46(f), f(47)
#define KEG_REPEAT_48(f) KEG_REPEAT_47(f), f(48)
#define KEG_REPEAT_49(f) KEG_REPEAT_48(f), f(49)
#define KEG_REPEAT_50(f) KEG_REPEAT_49(f), f(50)
#define KEG_REPEAT_51(f) KEG_REPEAT_50(f), f(51)
#define KEG_REPEAT_52(f) KEG_REPEAT_51(f), f(52)
#define KEG_REPEAT_53(f) KEG_REPEAT_52(f), f(53)
#define KEG_REPEAT_54(f) KEG_REPEAT_53(f), f(54)
#define KEG_REPEAT_55(f) KEG_REPEAT_54(f), f(55)
#define KEG_REPEAT_56(f) KEG_REPEAT_55(f), f(56)
#define KEG_REPEAT_57(f) KEG_REPEAT_56(f), f(57)
#define KEG_REPEAT_58(f) KEG_REPEAT_57(f), f(58)
#define KEG_REPEAT_59(f) KEG_REPEAT_58(f), f(59)
#define KEG_REPEAT_60(f) KEG_REPEAT_59(f), f(60)
#define KEG_REPEAT_61(f) KEG_REPEAT_60(f), f(61)
#define KEG_REPEAT_62(f) KEG_REPEAT_61(f), f(62)
#define KEG_REPEAT_63(f) KEG_REPEAT_62(f), f(63)
#define KEG_REPEAT_64(f) KEG_REPEAT_63(f), f(64)
// clang-format off
#define KEG_COUNT_DOWN(f) \
  f(64) f(63) f(62) f(61) f(60) f(59) f(58) f(57) f(56) f(55) f(54) f(53) f(52) f(51) f(50) f(49) \
  f(48) f(47) f(46) f(45) f(44) f(43) f(42) f(41) f(40) f(39) f(38) f(37) f(36) f(35) f(34) f(33) \
  f(32) f(31) f(30) f(29) f(28) f(27) f(26) f(25) f(24) f(23) f(22) f(21) f(20) f(19) f(18) f(17) \
  f(16) f(15) f(14) f(13) f(12) f(11) f(10) f(9) f(8) f(7) f(6) f(5) f(4) f(3) f(2) f(1)
// clang-format on

#define KEG_BRACES(i) \
  {                   \
  }
#define KEG_MEMBER(i) m##i

// Empty braces initialise exactly one member, even one that is an array.
#define KEG_TRY_COUNT(n)                                       \
  if constexpr (requires { T{KEG_REPEAT_##n(KEG_BRACES)}; }) { \
    return n;                                                  \
  } else

#define KEG_BIND(n)                                                 \
  template <>                                                       \
  struct Members<n> {                                               \
    template <class T, class Visit>                                 \
    KEG_INLINE static constexpr auto visit(T& value, Visit visit) { \
      auto& [KEG_REPEAT_##n(KEG_MEMBER)] = value;                   \
      return visit(KEG_REPEAT_##n(KEG_MEMBER));                     \
    }                                                               \
  };

namespace keg::serial {

/// The number of members of an aggregate, or 0 if it cannot be told.
template <class T>
constexpr std::size_t count_members() {
  if constexpr (requires { T{KEG_REPEAT_64(KEG_BRACES), {}}; }) {
    return 0;
  } else {
    KEG_COUNT_DOWN(KEG_TRY_COUNT) { return 0; }
  }
}

/// Calls `visit` with the N members of an aggregate.
template <std::size_t N>
struct Members {
  template <class T, class Visit>
  KEG_INLINE static constexpr auto visit(T& /*value*/, Visit visit) {
    return visit();
  }
};
KEG_COUNT_DOWN(KEG_BIND)

template <class T>
struct AnyBaseOf {
  template <class Base>
    requires(std::is_base_of_v<Base, T> && !std::is_same_v<Base, T>)
  operator Base() const;
};

template <class T>
concept PlainAggregate =
    std::is_class_v<T> && std::is_aggregate_v<T> &&
    (std::is_empty_v<T> || (!requires { T{AnyBaseOf<T>{}}; } && count_members<T>() != 0));

}  // namespace keg::serial

#undef KEG_BIND
#undef KEG_TRY_COUNT
#undef KEG_MEMBER
#undef KEG_BRACES
#undef KEG_COUNT_DOWN
