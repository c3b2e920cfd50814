#pragma once

namespace keg::cli {

/// Runs the `keg` command and returns its exit status: 0 good or equal, 1 damaged or different, 2 any other
/// failure. It acts as a whole program: it uses the standard streams and sets how signals are handled.
int run(int argc, const char* const* argv);

}  // namespace keg::cli
