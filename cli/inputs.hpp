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

/// Whether any tensor is stored as changes to a base.
bool is_delta(const Value& tree);

}  // namespace keg::cli
