#pragma once

#include "tensor/kernel.h"

namespace twinrun {

struct ScaleKernel {
  using Real = double;
  static constexpr const char* header = "verdict/scale_kernel.h";
  static constexpr const char* name = "twinrun::ScaleKernel";

  double factor;

  TWINRUN_KERNEL_FUNCTION double operator()(Index /*index*/, double value) const { return factor * value; }
};

}  // namespace twinrun
