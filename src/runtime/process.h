#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

namespace twinrun {

/// A child process in a group of its own, which ends with this object. It has no input, and its standard output
/// goes to standard error, so that a model's prints stay out of a report.
class Process {
 public:
  /// The child gets the first descriptor of each pair under the second's number, and each "NAME=VALUE" of
  /// `variables` ahead of this process's own. Throws Unavailable.
  Process(const std::vector<std::string>& command, const std::vector<std::pair<int, int>>& descriptors,
          const std::vector<std::string>& variables = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { stop(); }

  bool has_ended() const;
  /// Waits this many seconds at most, and says whether the child has ended.
  bool wait(double seconds) const;
  /// Ends the whole group, and says how the child ended, such as "was killed by SIGSEGV".
  std::string stop();
  /// After stop(): the exit status, or 128 plus the signal.
  int status() const { return status_; }

 private:
  pid_t id_ = -1;
  int status_ = 0;
};

}  // namespace twinrun
