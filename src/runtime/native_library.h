#pragma once

#include "runtime/environment.h"
#include "runtime/service.h"

namespace twinrun {

/// A runtime's C library, as its Python package holds it.
struct NativeLibrary {
  std::string package;       ///< Also the name of the worker that loads it.
  const char* variable;      ///< The environment variable that overrides its path.
  std::string subdirectory;  ///< Of the package.
  std::string file_prefix;   ///< Its file's name, without a version.
};

/// A worker that loads the library that `variable` names; else the one in the package that the environment's Python
/// imports; else the system's, unless the user chose that environment. The search runs on the first call.
ServicePtr make_runtime_worker(Environment environment, NativeLibrary library, std::vector<std::string> variables = {});

}  // namespace twinrun
