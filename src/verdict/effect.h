#pragma once

#include "verdict/trial_comparison.h"

namespace twinrun {

/// Whether the error of the candidate's outputs, though within rounding, holds the effect of one value being `actual`
/// instead of `expected`. The reference runs with that difference magnified, which shows the effect above its noise,
/// and the outputs' error is regressed on it. `value_id` is the reference's.
bool reaches_outputs(Baseline& baseline, const TrialComparison& comparison, int value_id, const Tensor& actual,
                     const Tensor& expected);

}  // namespace twinrun
