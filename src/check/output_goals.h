#pragma once

#include "trials/coverage.h"
#include "verdict/trial_comparison.h"

namespace twinrun {

/// The goals that each output could have shown a fault: it was compared within a useful bound on inputs like the
/// example, and it varied by more than that bound.
class OutputGoals {
 public:
  /// See ReferenceSource::find_constant_results().
  explicit OutputGoals(std::optional<std::set<std::size_t>> constant_results)
      : constant_results_(std::move(constant_results)) {}

  /// The example comes first.
  void observe(Baseline& baseline, const TrialComparison& comparison);
  /// Whether every output holds random numbers that the two sides cannot share.
  bool is_all_random() const;
  /// `is_cut` says that the user's options left out trials in which an output could have varied. With
  /// `has_compared_layers`, a wide bound hides nothing.
  void conclude(Coverage& coverage, bool is_cut, bool has_compared_layers) const;

 private:
  struct State {
    std::optional<Tensor> on_example = {};
    double example_bound = 0;
    bool is_resolved = false, has_varied = false;
    TrialComparison::Weakness weakness = TrialComparison::Weakness::none;
    std::string reason = "has no values on inputs like the example";
    bool is_revoked = false;  ///< What another trial shows cannot make up for `reason`.
  };

  std::optional<std::set<std::size_t>> constant_results_;
  std::map<std::string, State> outputs_;
  bool has_example_ = false;
};

}  // namespace twinrun
