#pragma once

#include "tensor/kernel.h"

namespace twinrun {

/// Makes both parts of a complex number NaN where either is.
struct ComplexNanKernel {
  using Real = double;
  static constexpr const char* header = "compare/complex_nan_kernel.h";
  static constexpr const char* name = "twinrun::ComplexNanKernel";

  TWINRUN_KERNEL_FUNCTION Real operator()(Index /*index*/, Real part, Real other_part) const {
    return isnan(other_part) ? other_part : part;
  }
};

}  // namespace twinrun
