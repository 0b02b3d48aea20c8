#pragma once

#include <map>
#include <string>
#include <vector>

namespace twinrun::cuda {

/// The files that device code can include, by include path: tensor/kernel.h, every *_kernel.h and every *.cuh.
/// The build embeds their text.
std::map<std::string, std::string>& get_embedded_headers();

/// A __global__ function, or an instantiation of one.
struct KernelName {
  std::vector<const char*> headers;  ///< The embedded headers that declare what `expression` names.
  std::string expression;            ///< For example "twinrun::gather_elements<float, true>".
};

struct CompiledKernel {
  std::string image;  ///< Machine code, or PTX for a device that is newer than NVRTC.
  std::string symbol;
};

/// Compiles in memory, without a device. `architecture` is a compute capability such as 90. Floating-point operations
/// are not contracted, so each rounds as on the host. Throws std::logic_error with the log if the source is invalid.
CompiledKernel compile_kernel(const KernelName& kernel, int architecture);

}  // namespace twinrun::cuda
