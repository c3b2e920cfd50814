#pragma once

#include <functional>

#include "cli/commands.hpp"

namespace keg::cli {

struct Invocation {
  std::function<Status(const Request&)> command;
  Request request;
};

/// Printing the help, the version or a mistake in the arguments counts as a command.
Invocation parse_arguments(int argc, const char* const* argv);

}  // namespace keg::cli
