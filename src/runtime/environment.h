#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace twinrun {

/// Where the user's runtimes are, and how to start workers.
struct Environment {
  std::filesystem::path executable;  ///< The twinrun command, which hosts native runtimes.
  std::filesystem::path python;
  std::vector<std::filesystem::path> package_directories;  ///< That interpreter's site-packages.
  std::function<void()> poll = {};                         ///< Called while waiting for a worker.
  bool is_chosen = false;                                  ///< Whether the user named it for one side of a check.

  /// For the command line: `python` if given, else the interpreter beside the command, else the first on PATH.
  /// It starts no Python.
  static Environment find(const std::filesystem::path& executable, const std::filesystem::path& python);
};

/// The entries of a directory whose names start with `prefix`, in descending order.
std::vector<std::filesystem::path> list_entries(const std::filesystem::path& directory, std::string_view prefix);

}  // namespace twinrun
