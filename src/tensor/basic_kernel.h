#pragma once

#include "tensor/kernel.h"

// The element kernels behind cast() and identical().

namespace twinrun {

struct CastKernel {
  using Real = double;
  static constexpr const char* header = "tensor/basic_kernel.h";
  static constexpr const char* name = "twinrun::CastKernel";

  bool zeroes_imaginary_parts = false;  ///< Those are at the odd indices of a real view.

  TWINRUN_KERNEL_FUNCTION Real operator()(Index index, Real value) const {
    return zeroes_imaginary_parts && index % 2 == 1 ? 0 : value;
  }
};

/// Sets maxima[0] to 1 if any two elements are unequal.
struct InequalityKernel {
  using Real = double;
  static constexpr const char* header = "tensor/basic_kernel.h";
  static constexpr const char* name = "twinrun::InequalityKernel";

  TWINRUN_KERNEL_FUNCTION void operator()(Totals& totals, Index /*index*/, Real first, Real second) const {
    if (first != second) totals.maxima[0] = 1;
  }
};

}  // namespace twinrun
