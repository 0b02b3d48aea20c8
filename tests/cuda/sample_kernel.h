#pragma once

#include "tensor/kernel.h"

// Element kernels for the tests.

namespace twinrun {

/// No inputs: values of many magnitudes, from a hash of the index.
struct HashSampleKernel {
  using Real = double;
  static constexpr const char* header = "cuda/sample_kernel.h";
  static constexpr const char* name = "twinrun::HashSampleKernel";

  unsigned long long seed;
  int exponent_range;

  TWINRUN_KERNEL_FUNCTION Real operator()(Index index) const {
    unsigned long long bits = (index + seed) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
    const int exponent = static_cast<int>(bits % ((2 * exponent_range) + 1)) - exponent_range;
    return ldexp((static_cast<double>(bits >> 11) * 0x1p-52) - 1, exponent);
  }
};

/// Four inputs, through every exactly rounded operation. A contraction of a * b + c would change the result.
struct ArithmeticSampleKernel {
  using Real = float;
  static constexpr const char* header = "cuda/sample_kernel.h";
  static constexpr const char* name = "twinrun::ArithmeticSampleKernel";

  TWINRUN_KERNEL_FUNCTION Real operator()(Index index, Real a, Real b, Real c, Real d) const {
    const Real rounded = floor(a) + rint(b) + copysign(sqrt(fabs(c)), d) + fmin(a, b) - fmax(c, d);
    const Real result = ((a * b) + c) / (fabs(d) + 1) + ldexp(rounded, static_cast<int>(index % 3));
    return isnan(result) || !isfinite(result) ? exp2(log2(Real{1})) : result;
  }
};

struct TotalsSampleKernel {
  using Real = float;
  static constexpr const char* header = "cuda/sample_kernel.h";
  static constexpr const char* name = "twinrun::TotalsSampleKernel";

  /// Sums of integers are exact in any order.
  TWINRUN_KERNEL_FUNCTION void operator()(Totals& totals, Index index, Real a, Real b) const {
    totals.sums[0] += 1;
    totals.sums[Totals::sum_count - 1] += a > b ? static_cast<double>(index) : 0.0;
    totals.maxima[Totals::maximum_count - 1] = fmax(totals.maxima[Totals::maximum_count - 1], fabs(a - b));
  }
};

}  // namespace twinrun
