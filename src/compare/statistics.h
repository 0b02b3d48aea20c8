#pragma once

#include <cmath>

#include "compare/element_rule_kernel.h"
#include "twinrun/compare.h"

namespace twinrun {

/// The gap between two numbers, where NaN is as near to NaN as an infinity to itself.
inline double gap(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : HUGE_VAL;
}

/// Adds the counts and errors of `part`, but not its worst elements.
void add_totals(Statistics& whole, const Statistics& part);

/// Keeps a mismatch if it is among the worst. Of equal errors the first position wins, whatever the order of calls.
void offer(Statistics& statistics, const Element& element);

/// Whether offer() could keep a mismatch with these errors.
inline bool could_keep(const Statistics& statistics, double absolute, double relative) {
  return statistics.worst.size() < Statistics::kept || !is_larger(statistics.worst.back().absolute, absolute) ||
         !is_larger(statistics.worst_relative.relative, relative);
}

}  // namespace twinrun
