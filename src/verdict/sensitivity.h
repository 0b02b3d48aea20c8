#pragma once

#include "verdict/trial_comparison.h"

namespace twinrun {

/// The smallest gain error with which one float output of a passing trial would fail, to within a tenth. It is 1 if no
/// smaller one would.
double measure_sensitivity(Baseline& baseline, const TrialComparison& comparison, const TrialComparison::Output& output,
                           TolerancePolicy policy);

}  // namespace twinrun
