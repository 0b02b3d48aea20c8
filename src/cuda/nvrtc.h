#pragma once

#include <cstddef>

#include "cuda/library.h"

// The part of the NVRTC API that the engine uses.

namespace twinrun::cuda {

template <class... Parameters>
struct NvrtcFunction : LibraryFunction<Parameters...> {
  using LibraryFunction<Parameters...>::LibraryFunction;
  void operator()(Parameters... arguments) const {
    if (const int status = this->call(arguments...))
      throw Unavailable(text("NVRTC error {} in {}", status, this->name));
  }
};

struct Nvrtc {
  using Program = void*;

  void* library;
  NvrtcFunction<int*, int*> get_version{library, "nvrtcVersion"};
  NvrtcFunction<int*> get_architecture_count{library, "nvrtcGetNumSupportedArchs"};
  NvrtcFunction<int*> get_architectures{library, "nvrtcGetSupportedArchs"};
  NvrtcFunction<Program*, const char*, const char*, int, const char* const*, const char* const*> create_program{
      library, "nvrtcCreateProgram"};
  NvrtcFunction<Program*> destroy_program{library, "nvrtcDestroyProgram"};
  NvrtcFunction<Program, const char*> add_name_expression{library, "nvrtcAddNameExpression"};
  NvrtcFunction<Program, const char*, const char**> get_lowered_name{library, "nvrtcGetLoweredName"};
  NvrtcFunction<Program, int, const char* const*> compile_program{library, "nvrtcCompileProgram"};
  NvrtcFunction<Program, std::size_t*> get_log_size{library, "nvrtcGetProgramLogSize"};
  NvrtcFunction<Program, char*> get_log{library, "nvrtcGetProgramLog"};
  NvrtcFunction<Program, std::size_t*> get_cubin_size{library, "nvrtcGetCUBINSize"};
  NvrtcFunction<Program, char*> get_cubin{library, "nvrtcGetCUBIN"};
  NvrtcFunction<Program, std::size_t*> get_ptx_size{library, "nvrtcGetPTXSize"};
  NvrtcFunction<Program, char*> get_ptx{library, "nvrtcGetPTX"};
};

/// Loads NVRTC on first use: the file that TWINRUN_NVRTC names, or else one that the process has loaded, one that was
/// installed with a loaded framework, or the system's. Throws Unavailable if there is none.
const Nvrtc& get_nvrtc();

}  // namespace twinrun::cuda
