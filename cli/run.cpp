#include "cli/run.hpp"

#include <csignal>

#include "cli/arguments.hpp"
#include "cli/failure.hpp"
#include "cli/terminal.hpp"

namespace keg::cli {

int run(int argc, const char* const* argv) {
  std::signal(SIGPIPE, SIG_DFL);  // `keg ls FILE | head` ends quietly.
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is an error that cleans up, like a full disk.
  try {
    const Invocation invocation = parse_arguments(argc, argv);
    const Status status = invocation.command(invocation.request);
    flush_output();
    return static_cast<int>(status);
  } catch (const std::exception& error) {
    print_error(explain(error));
    return static_cast<int>(status_of(error));
  }
}

}  // namespace keg::cli
