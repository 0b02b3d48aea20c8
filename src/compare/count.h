#pragma once

#include "twinrun/compare.h"

namespace twinrun {

/// What a run of pairs adds to the statistics, but for which of them are the worst.
struct Count {
  Statistics totals;
  double worst_absolute = 0, worst_relative = 0;  ///< Among the mismatches.
};

/// The second vector path, for what screen() declines: mismatches, NaN and infinities that agree, complex numbers and
/// mixed dtypes. Both arrays hold `count` numbers, or pairs of parts, and then zeros up to a multiple of 64.
/// Empty if a pair is too near its bound, or too large, for doubles to decide, or is a mismatch that is not finite.
std::optional<Count> count_errors(const double* actual, const double* expected, std::size_t count, bool is_complex,
                                  const Tolerance& tolerance);

}  // namespace twinrun
