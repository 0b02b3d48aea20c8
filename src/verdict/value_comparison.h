#pragma once

#include "verdict/trial_comparison.h"

namespace twinrun {

/// One of a baseline's results beside the candidate's, which has the same shape.
struct ResultPair {
  std::string name;
  std::string subject;  ///< For messages, as in `output "logits"`.
  std::size_t expected_result;
  int actual_result;
  Tensor actual;
  /// Whether the two sides draw different random numbers for it. No bound is refined then.
  std::function<bool()> is_random = nullptr;
};

/// Below this signal-to-noise ratio, a quantized value says too little of the reference's.
inline constexpr double min_useful_decibels = 6;

struct ValueComparison {
  TrialComparison::Output output;
  std::optional<Mismatch> mismatch = {};
};

/// Holds each element to the user's tolerance or to its error bound, and looks for waivers of those that fail.
ValueComparison compare_values(Baseline& baseline, const ResultPair& pair, const TolerancePolicy& policy);

/// The precision that a result's error bound is estimated at. Empty for the reference's own.
std::optional<DType> get_bound_precision(const Value& expected, std::optional<DType> candidate_precision);

/// For example "output "y" is off by 0.05, 400 times its rounding noise (3 of 20 elements)".
std::string describe_mismatch(const std::string& subject, const ErrorBound::Assessment& found, const ErrorBound& bound);

}  // namespace twinrun
