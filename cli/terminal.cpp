#include "terminal.h"

#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "base/files.h"
#include "base/text.h"
#include "twinrun/error.h"

namespace twinrun::cli {

bool use_color() {
  const char* no_color = std::getenv("NO_COLOR");
  return isatty(STDOUT_FILENO) != 0 && (no_color == nullptr || *no_color == '\0');
}

void show_progress(const std::string& words) {
  if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\x1b[K" << printable(words).substr(0, 78) << std::flush;
}

void write_output(const std::string& path, std::string_view content) {
  if (path != "-") return write_file(path, content);
  if (!(std::cout << content << std::flush)) throw UsageError("cannot write to standard output");
}

Environment environment_of(const std::string& python) {
  Environment environment = Environment::find(std::filesystem::read_symlink("/proc/self/exe"), python);
  if (!python.empty() && access(environment.python.c_str(), X_OK) != 0)
    throw UsageError(text("there is no Python at {}", python));
  return environment;
}

}  // namespace twinrun::cli
