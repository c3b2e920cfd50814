#pragma once

#include <string>

#include "cli/commands.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::cli {

/// A file's name, fit to print.
std::string file_text(const std::string& file);

/// The request's threads, and as the base, the last of its chain of bases.
ReadOptions read_options(const Request& request);

/// Opens a path, or standard input for "-". `format` may be empty.
Archive open_input(const std::string& file, const std::string& format, ReadOptions options);

/// `storage_of`, for tensors that a format had to read on opening too.
Storage storage_or_plain(const Tensor& tensor);

/// Whether it is the folder of a series.
bool is_series(const std::string& file);

/// Whether the flag is set for any tensor.
bool any_stored(const Value& tree, bool Storage::* flag);

}  // namespace keg::cli
