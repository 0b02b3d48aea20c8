#include "runtime/environment.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

std::string variable_value(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::vector<fs::path> list_entries(const fs::path& directory, std::string_view prefix) {
  std::vector<fs::path> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) found.push_back(entry.path());
  }
  std::ranges::sort(found, std::greater());
  return found;
}

Environment Environment::find(const fs::path& executable, const fs::path& python) {
  Environment environment{executable, python, {}};
  if (!python.has_parent_path()) {
    const fs::path name = python.empty() ? "python3" : python;
    std::vector<std::string> directories = split(variable_value("PATH"), ':');
    if (python.empty()) directories.insert(directories.begin(), executable.parent_path());
    std::error_code ignored;
    const auto found = std::ranges::find_if(
        directories, [&](const fs::path& directory) { return fs::exists(directory / name, ignored); });
    environment.python = found != directories.end() ? *found / name : name;
  }
  // A suite changes its working directory.
  if (environment.python.has_parent_path()) environment.python = fs::absolute(environment.python);
  for (const std::string& directory : split(variable_value("PYTHONPATH"), ':'))
    environment.package_directories.emplace_back(directory);
  for (const fs::path& directory : list_entries(environment.python.parent_path().parent_path() / "lib", "python3"))
    environment.package_directories.push_back(directory / "site-packages");
  return environment;
}

}  // namespace twinrun
