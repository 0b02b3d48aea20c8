#pragma once

#include "tensor/kernel.h"

namespace twinrun {

/// Accumulates the members of Moments, in the order of their declaration.
struct MomentsKernel {
  using Real = double;
  static constexpr const char* header = "compare/moments_kernel.h";
  static constexpr const char* name = "twinrun::MomentsKernel";

  TWINRUN_KERNEL_FUNCTION void operator()(Totals& totals, Index /*index*/, Real actual, Real expected) const {
    const Real error = actual - expected;
    if (!isfinite(error)) return;
    totals.sums[0] += 1;
    totals.sums[1] += actual;
    totals.sums[2] += expected;
    totals.sums[3] += actual * actual;
    totals.sums[4] += expected * expected;
    totals.sums[5] += actual * expected;
    totals.sums[6] += error * error;
  }
};

}  // namespace twinrun
