#pragma once

#include <exception>
#include <string>

namespace keg::cli {

/// Exit statuses, from best to worst.
enum class Status { kGood = 0, kDamagedOrDifferent = 1, kFailed = 2 };

Status status_of(const std::exception& error);

/// The error's message, with our flags in place of the library's options.
std::string explain(const std::exception& error);

}  // namespace keg::cli
