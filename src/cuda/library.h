#pragma once

#include <dlfcn.h>

#include "base/text.h"
#include "twinrun/error.h"

namespace twinrun::cuda {

/// A function of a library from dlopen(). The CUDA driver and NVRTC both return 0 on success.
template <class... Parameters>
struct LibraryFunction {
  /// Throws Unavailable if `library` does not export `symbol`.
  LibraryFunction(void* library, const char* symbol)
      : name(symbol), call(reinterpret_cast<int (*)(Parameters...)>(dlsym(library, symbol))) {
    if (call == nullptr) throw Unavailable(text("CUDA 12 or later is required, and the installed one lacks {}", name));
  }

  const char* name;
  int (*call)(Parameters...);
};

}  // namespace twinrun::cuda
