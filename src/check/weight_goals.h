#pragma once

#include "tolerance/baseline.h"
#include "trials/coverage.h"

namespace twinrun {

/// A weight that both sides hold under one name and shape, and read with the same operator, with other values.
struct DifferingWeight {
  std::string name;
  int value_id;  ///< In the reference's graph.
  Tensor expected, actual;
  std::int64_t differing_count;
};

/// Either interpreter may be null. It leaves out the weights that a conversion has rewritten wholesale, as when it
/// folds each batch normalization into a convolution.
std::vector<DifferingWeight> find_differing_weights(const InterpreterPtr& reference, const InterpreterPtr& candidate);

/// For each table among `weights` that an input indexes, a generator of the indices of the rows that differ.
std::vector<InputGenerator> create_row_generators(const std::vector<DifferingWeight>& weights, const Profile& profile);

/// The goals that each differing weight is reached: the reference's outputs change when it gets the candidate's weight.
/// A candidate that agrees all the same makes up for the weight elsewhere.
class WeightGoals {
 public:
  WeightGoals(InterpreterPtr reference, std::vector<DifferingWeight> weights, Coverage& coverage);

  /// For a trial that has passed.
  void observe(Baseline& baseline, std::optional<DType> precision, Coverage& coverage);

 private:
  InterpreterPtr reference_;
  std::vector<DifferingWeight> open_;
  int remaining_runs_ = 32;
};

}  // namespace twinrun
