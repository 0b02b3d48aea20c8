#pragma once

#include "check/weight_goals.h"
#include "twinrun/check.h"

namespace twinrun {

/// What could be read of one side before any trial.
struct ModelAnalysis {
  InterpreterPtr interpreter = {};  ///< For the example. Null if its nodes cannot be listed.
  std::vector<double> literals = {};
  std::vector<Branch> branches = {};
  std::vector<CoverageGoal> failures = {};  ///< What it offers to show, and could not.
};

/// Lists the nodes and the branches of the call of `example`. `side` is "reference" or "candidate".
ModelAnalysis analyze_model(Executable& model, const Trial& example, double timeout, bool has_dynamic_axes,
                            std::string_view side);

/// The trusted side of a check: its trials, and what it gives in each.
class ReferenceSource {
 public:
  virtual ~ReferenceSource() = default;

  virtual Reference& reference() = 0;
  virtual const ModelAnalysis& get_analysis() const = 0;
  virtual Trial get_example() const = 0;
  /// The indices of the results that do not depend on the inputs' elements. Empty if that is not known.
  virtual std::optional<std::set<std::size_t>> find_constant_results() = 0;
  /// Why a candidate cannot be judged at this precision. Empty if it can.
  virtual std::string get_objection(const std::string& /*precision*/) const { return {}; }

  /// The trials for one candidate, or for any if `candidate` is null.
  virtual Plan create_plan(const Candidate* candidate, const ModelAnalysis& analysis,
                           const std::vector<DifferingWeight>& weights) = 0;
  /// The error is the reference's, which rejects the trial.
  virtual Result<std::shared_ptr<Baseline>> create_baseline(const Trial& trial) = 0;
  /// Runs the example again. Gives the error if the reference no longer takes it, as after a lost CUDA context.
  virtual Result<void> test_liveness() { return {}; }
};

/// Throws UsageError for options that no check accepts.
void validate(const CheckOptions& options);

}  // namespace twinrun
