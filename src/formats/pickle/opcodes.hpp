#pragma once

#include <algorithm>
#include <cstdint>

#include "tensorkeg/limits.hpp"

namespace keg::formats::pickle {

/// The opcodes that protocols 1 to 5 write, named as in Python's `pickletools`.
// clang-format off
enum class Op : std::uint8_t {
  kProto = 0x80, kFrame = 0x95, kStop = '.', kMark = '(', kPop = '0', kPopMark = '1', kDup = '2',
  kBinPut = 'q', kLongBinPut = 'r', kMemoize = 0x94, kBinGet = 'h', kLongBinGet = 'j',
  kNone = 'N', kNewTrue = 0x88, kNewFalse = 0x89, kBinFloat = 'G',
  kInt = 'I', kLong = 'L', kBinInt = 'J', kBinInt1 = 'K', kBinInt2 = 'M', kLong1 = 0x8a, kLong4 = 0x8b,
  kShortBinString = 'U', kBinString = 'T', kShortBinUnicode = 0x8c, kBinUnicode = 'X', kBinUnicode8 = 0x8d,
  kShortBinBytes = 'C', kBinBytes = 'B', kBinBytes8 = 0x8e, kByteArray8 = 0x96,
  kEmptyTuple = ')', kTuple = 't', kTuple1 = 0x85, kTuple2 = 0x86, kTuple3 = 0x87,
  kEmptyList = ']', kList = 'l', kAppend = 'a', kAppends = 'e',
  kEmptyDict = '}', kDict = 'd', kSetItem = 's', kSetItems = 'u',
  kEmptySet = 0x8f, kAddItems = 0x90, kFrozenSet = 0x91,
  kGlobal = 'c', kStackGlobal = 0x93, kReduce = 'R', kNewObj = 0x81, kNewObjEx = 0x92, kObj = 'o', kBuild = 'b',
  kBinPersId = 'Q', kExt1 = 0x82, kExt2 = 0x83, kExt4 = 0x84, kNextBuffer = 0x97,
};
// clang-format on

/// The most opcodes in one pickle. It bounds the memory taken before there are any values to count.
constexpr std::uint64_t max_opcodes(const Limits& limits) {
  return 4 * std::min(limits.max_entries, std::uint64_t{1} << 60) + (1 << 20);
}

}  // namespace keg::formats::pickle
