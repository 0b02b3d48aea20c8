#pragma once

#include "compare/element_rule_kernel.h"

// What the host and the kernel in compare/measure.cuh exchange. The members mean what they do in twinrun/compare.h.

namespace twinrun {

struct DeviceTolerance {
  double rtol, atol;
  bool equal_nan;
};

template <class Counter>
struct PairTotals {
  Counter mismatches = 0, nonfinite_mismatches = 0;
  Counter actual_nans = 0, expected_nans = 0, actual_infinities = 0, expected_infinities = 0;
  double max_absolute = 0, max_expected = 0, squared_error = 0;
};

struct BlockStatistics {
  static constexpr int worst_count = 5;

  struct Mismatch {
    Index index;  ///< Row-major, or negative where the block has too few mismatches.
    double actual, expected, absolute, relative;
  };

  PairTotals<Index> totals;
  /// By absolute error, and then the one worst by relative error. Written only if there are mismatches.
  Mismatch worst[worst_count + 1];
};

}  // namespace twinrun
