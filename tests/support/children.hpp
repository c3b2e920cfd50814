#pragma once

#include <grp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace keg::test {

/// Forks a child that runs `work`, and is killed if that takes a minute.
inline pid_t start_child(const std::function<bool()>& work) {
  const pid_t child = ::fork();
  if (child != 0) return child;
  ::alarm(60);
  try {
    ::_exit(work() ? 0 : 1);
  } catch (...) {
    ::_exit(2);
  }
}

/// For a child of root's.
inline bool become_user(uid_t user) {
  return ::setgroups(0, nullptr) == 0 && ::setgid(user) == 0 && ::setuid(user) == 0;
}

/// Waits for it. True if its work returned true.
inline bool child_succeeds(pid_t child) {
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace keg::test
