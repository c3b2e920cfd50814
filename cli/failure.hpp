#pragma once

#include <exception>
#include <string>

namespace keg::cli {

/// Exit statuses, from best to worst.
enum class Status { kGood = 0, kDamagedOrDifferent = 1, kFailed = 2 };

Status status_of(const std::exception& error);

/// The error's message, followed by the flag that stands for any library option that it names.
std::string explain(const std::exception& error);

}  // namespace keg::cli
