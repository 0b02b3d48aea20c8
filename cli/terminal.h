#pragma once

#include <string>
#include <string_view>

#include "runtime/environment.h"

namespace twinrun::cli {

/// Whether standard output is a terminal and NO_COLOR is not set.
bool use_color();

/// Shows what is being done on one line of standard error, if that is a terminal. Empty words clear the line.
void show_progress(const std::string& words);

/// Writes to a file, or to standard output for "-".
void write_output(const std::string& path, std::string_view content);

/// The environment of an interpreter, or the active one if `python` is empty.
Environment environment_of(const std::string& python);

}  // namespace twinrun::cli
