#pragma once

#include "base/files.h"
#include "twinrun/tensor.h"

namespace twinrun {

/// Reads a NumPy file in place, unless it is big-endian. Nothing is unpickled. Throws UsageError.
Tensor read_npy(const Bytes& file);

bool fits_npy(DType dtype);

/// Throws UsageError for a dtype that NumPy lacks.
std::string write_npy(const Tensor& tensor);

}  // namespace twinrun
