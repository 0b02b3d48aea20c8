#include "runtime/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "base/descriptor.h"
#include "base/text.h"
#include "twinrun/error.h"

namespace twinrun {

Process::Process(const std::vector<std::string>& command, const std::vector<std::pair<int, int>>& descriptors,
                 const std::vector<std::string>& variables) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  // Copies with high numbers, so that placing one descriptor cannot close the next.
  std::vector<Descriptor> copies;
  for (const auto& [ours, theirs] : descriptors) {
    posix_spawn_file_actions_adddup2(&actions, copies.emplace_back(fcntl(ours, F_DUPFD_CLOEXEC, 16)).get(), theirs);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  const auto pointers = [](const std::vector<std::string>& strings, char** more) {
    std::vector<char*> all;
    all.reserve(strings.size());
    for (const std::string& each : strings) all.push_back(const_cast<char*>(each.c_str()));
    for (; more != nullptr && *more != nullptr; ++more) all.push_back(*more);
    all.push_back(nullptr);
    return all;
  };
  const int error = posix_spawnp(&id_, command[0].c_str(), &actions, &attributes, pointers(command, nullptr).data(),
                                 pointers(variables, environ).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw Unavailable(text("cannot start {}: {}", command[0], std::generic_category().message(error)));
}

// WNOWAIT leaves the child unreaped, so that its number cannot pass to another process before stop() signals it.
bool Process::has_ended() const {
  siginfo_t info{};
  return id_ < 0 || waitid(P_PID, id_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

bool Process::wait(double seconds) const {
  for (int waited = 0; waited < seconds * 1000 && !has_ended(); ++waited) usleep(1000);
  return has_ended();
}

std::string Process::stop() {
  if (id_ < 0) return {};
  kill(-id_, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(id_, &status, 0));
  id_ = -1;
  status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  if (!WIFSIGNALED(status)) return text("exited with status {}", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  return text("was ended by signal {} ({}{})", signal, strsignal(signal),
              signal == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace twinrun
