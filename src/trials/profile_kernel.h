#pragma once

#include "tensor/kernel.h"

namespace twinrun {

/// Summarizes the values of an input. Finite values up to `sentinel_limit` stand for "left out", and are counted apart.
struct ProfileKernel {
  using Real = double;
  static constexpr const char* header = "trials/profile_kernel.h";
  static constexpr const char* name = "twinrun::ProfileKernel";

  enum Sum : unsigned char { count, sum, squares, nans, plus_infinities, minus_infinities, zeros, ones };
  enum Maximum : unsigned char { positive, negative, reciprocal, sentinel };

  double sentinel_limit;

  TWINRUN_KERNEL_FUNCTION void operator()(Totals& totals, Index /*index*/, double value) const {
    const auto keep_larger = [&](Maximum maximum, double magnitude) {
      if (magnitude > totals.maxima[maximum]) totals.maxima[maximum] = magnitude;
    };
    if (!(fabs(value) <= 0x1.fffffffffffffp1023)) {
      totals.sums[nans] += value != value ? 1 : 0;
      totals.sums[plus_infinities] += value > 0 ? 1 : 0;
      totals.sums[minus_infinities] += value < 0 ? 1 : 0;
      return;
    }
    if (value <= sentinel_limit) return keep_larger(sentinel, -value);
    totals.sums[count] += 1;
    totals.sums[sum] += value;
    totals.sums[squares] += value * value;
    totals.sums[zeros] += value == 0 ? 1 : 0;
    totals.sums[ones] += value == 1 ? 1 : 0;
    keep_larger(positive, value);
    keep_larger(negative, -value);
    if (value != 0 && fabs(value) * totals.maxima[reciprocal] < 1) keep_larger(reciprocal, 1 / fabs(value));
  }
};

}  // namespace twinrun
