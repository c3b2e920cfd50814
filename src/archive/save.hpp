#pragma once

#include <string>

#include "core/text.hpp"
#include "core/tree.hpp"
#include "formats/format.hpp"

namespace keg::archive {

/// The format to write. Throws if the options do not go with it, and counts the metadata.
const formats::Format& check_options(const std::string& name, const WriteOptions& options,
                                     TreeLimits& counted);

/// Throws `error` again, with the output's name in front.
[[noreturn]] void rethrow_for(const std::string& name, const Error& error);

}  // namespace keg::archive
