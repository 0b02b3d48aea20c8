#pragma once

#include "check/branch_goals.h"
#include "check/low_precision_check.h"
#include "check/output_goals.h"
#include "check/quality_check.h"
#include "check/scheduler.h"
#include "check/tested_domain.h"
#include "check/weight_goals.h"

namespace twinrun {

/// Gathers the evidence on one candidate, trial by trial.
class CandidateCheck : public TrialConsumer {
 public:
  CandidateCheck(const Candidate& candidate, ReferenceSource& source, const CheckOptions& options);

  bool is_finished() const override { return diagnoser_.is_finished() || is_futile(); }
  std::string find_exclusion(const Trial& trial) const override;
  void consume(Baseline& baseline, const PlannedTrial& planned, int number) override;
  /// Adds the verdict, the findings and the goals.
  void conclude(Report& report);

 private:
  bool reports_agreement() const {
    return policy_.precision.value_or(DType::float32) != DType::float32 || options_.gates.is_set() ||
           low_precision_.has_compared_layers();
  }
  /// Whether the verdict cannot be `same` any more, and further trials are costly.
  bool is_futile() const { return !source_.reference().is_small() && output_goals_.is_all_random(); }
  /// The error says why the candidate cannot be checked.
  std::expected<void, std::string> prepare();
  void add_evidence(const TrialComparison& comparison, int number);
  void note_refusal(const Trial& trial, const PlannedTrial& planned, const ModelError& refusal);
  void note_example(const TrialComparison& comparison);
  void compare_settings();
  void apply_quality_gates();

  const Candidate& candidate_;
  ReferenceSource& source_;
  const CheckOptions& options_;
  TolerancePolicy policy_;
  ModelAnalysis analysis_;
  std::vector<ExecutablePtr> variants_;  ///< The candidate's runner first.
  std::string obstacle_;                 ///< Why it cannot be checked.
  Evidence evidence_;
  TargetResult result_;
  Diagnoser diagnoser_;
  LowPrecisionCheck low_precision_;
  QualityCheck quality_;
  OutputGoals output_goals_;
  std::vector<BranchGoals> branch_goals_;
  std::optional<WeightGoals> weight_goals_;
  TestedDomain domain_;
};

}  // namespace twinrun
