#pragma once

#include <cmath>

#include "diagnose/locate.h"
#include "diagnose/quantized_weights.h"

namespace twinrun {

/// What each layer of a narrow model adds when it is fed the reference's exact values.
struct Audit {
  struct Fault {
    Cause cause;
    std::string message;
    bool is_range = false;  ///< The values do not fit the range that was calibrated, which other inputs may.
    double signal_to_noise = -HUGE_VAL;  ///< Of the layer. Minus infinity for a NaN or a wrong integer.
  };

  std::vector<LayerError> layers;  ///< The noisiest first.
  std::vector<Fault> faults;
  /// From the reference's values to the candidate's that are equal to them but for rounding, and complete on both
  /// sides.
  std::map<int, int> matched_values;
  /// By the candidate's output value, the smallest gain error that would have been a fault.
  std::map<int, double> sensitivities;
};

/// For int8, it also tells noise from faults. The reference computes with the `weights` that were dequantized, and a
/// wrong scale or zero point adds more error than QuantizationNoise explains. The error says why a side cannot run node
/// by node.
Result<Audit> audit(Baseline& baseline, const ExecutablePtr& candidate, DType precision,
                    const std::vector<QuantizedWeight>& weights);

/// The audit runs nodes one at a time. This finds an optimizer that makes the outputs far worse than they are without
/// it.
std::vector<Audit::Fault> find_optimizer_faults(Baseline& baseline, Executable& candidate,
                                                const TrialComparison& comparison);

}  // namespace twinrun
