#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>

#include "module.hpp"
#include "tensorkeg/error.hpp"

// Ending a process that has lost a save. Python's own atexit cannot change the status, and runs too early: a
// later handler may still ask for a failure, or cause one.
namespace keg::python {
namespace {

struct Losses {
  pid_t process = 0;
  std::map<std::uint64_t, std::string> messages;
};

// It is never destroyed, since it is used while the process ends.
Losses& losses() {
  static auto* const all = new Losses;
  if (all->process != ::getpid()) *all = {::getpid(), {}};
  return *all;
}

void report_losses(int status, void* /*unused*/) {
  if (losses().messages.empty()) return;
  for (const auto& [key, message] : losses().messages)
    std::fprintf(stderr, "tensorkeg: %s\n", message.c_str());
  losses().messages.clear();
  if (status != 0) return;
  std::fflush(nullptr);
  ::_exit(EXIT_FAILURE);
}

}  // namespace

void bind_exit(nb::module_& module) {
  ::on_exit(report_losses, nullptr);
  module.def("note_loss", [](std::uint64_t key, nb::handle message) {
    losses().messages[key] = printable(to_text(message));
  });
  module.def("forget_loss", [](std::uint64_t key) { losses().messages.erase(key); });
  module.def("has_losses", [] { return !losses().messages.empty(); });
  module.def("report_losses", [] { report_losses(0, nullptr); });
}

}  // namespace keg::python
