#pragma once

#include <string>
#include <string_view>

#include "core/text.hpp"
#include "store/access.hpp"
#include "tensorkeg/value.hpp"

// How one .keg file names another that lies beside it.
namespace keg::sets {

/// What tells a file from any other: its name, its size, and a checksum that depends on all its contents.
Value pin_of(const std::string& name, const io::Reader& file);

/// Opens a shard or a file of a series, once it is seen to match its pin. Messages start with `holder`, the
/// file that has the pin, and call the other by `role`.
io::ReaderPtr open_pinned(const store::Siblings& siblings, const Value& pin, const std::string& holder,
                          std::string_view role);

/// Whether an error tells of a checkpoint's own files, and not of a disk, a store, a limit or the call.
constexpr bool is_damage(Code code) {
  return code == Code::kCorrupt || code == Code::kTruncated || code == Code::kNotFound ||
         code == Code::kUnknownFormat || code == Code::kBase;
}

/// Runs `parse`, in which a value of the wrong kind or a missing key means that the file is malformed.
template <class Parse>
auto parsing(const std::string& file, std::string_view what, const Parse& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    fail(Code::kCorrupt, "{}: {} is malformed: {}", printable(file), what, error.what());
  }
}

}  // namespace keg::sets
