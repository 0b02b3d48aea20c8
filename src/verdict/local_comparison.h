#pragma once

#include "verdict/trial_comparison.h"

namespace twinrun {

/// A value at which the candidate's own error is more than rounding explains.
struct LocalMismatch {
  std::string message;
  std::vector<int> reference_nodes, candidate_nodes;  ///< Those that compute it from the paired values before it.
  int reference_value_id, candidate_value_id;
  Tensor expected;
  std::map<int, Tensor> inputs;  ///< What `candidate_nodes` read, by the candidate's value.
};

struct LocalComparison {
  int paired_count = 0;
  std::vector<LocalMismatch> mismatches;  ///< In running order.
  std::map<int, double> signal_to_noise;  ///< Of each paired value that is not exact, by the candidate's id.
  InterpreterPtr reference, candidate;
};

/// End to end, low-precision noise can hide a whole wrong layer. This runs the reference on the candidate's own value
/// at each module's input and output, so that every module, and the code between two, is held to its own rounding.
/// Values without a common name can be paired through `matched_values`, from the reference's ids to the candidate's.
/// In float32, where `comparison` passes, a mismatch counts only if the outputs' error is shown to hold its effect.
/// The error says why the two sides cannot be compared so. `comparison` is the candidate's in the baseline's trial.
Result<LocalComparison> compare_locally(Baseline& baseline, Executable& candidate, DType precision,
                                        const TrialComparison& comparison, int weight_bits = 8,
                                        const std::map<int, int>& matched_values = {});

}  // namespace twinrun
