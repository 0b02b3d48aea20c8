#pragma once

#include "check/reference_source.h"
#include "trials/coverage.h"

namespace twinrun {

/// The goals that each decision which one side takes from its inputs' values goes both ways.
class BranchGoals {
 public:
  /// A decision that leaves the example's outputs as they are when it is inverted, or that then raises, is no goal.
  BranchGoals(Executable& model, const ModelAnalysis& analysis, const Trial& example, double timeout,
              Coverage& coverage);

  /// Notes which way a trial that has been compared takes the decisions that are still open.
  void observe(const Trial& trial, Coverage& coverage);

 private:
  /// By the decision's location. `inverted` names one that is made to go the other way, which sets `outputs`.
  std::map<std::string, std::set<bool>> evaluate_conditions(const Trial& trial, const std::string& inverted,
                                                            Value& outputs) const;
  std::map<std::string, std::set<bool>> list_decisions(const Trial& trial) const;

  Executable& model_;
  InterpreterPtr interpreter_;
  double timeout_;
  std::map<std::string, bool> open_;  ///< The one way that each has gone so far.
};

}  // namespace twinrun
