#pragma once

#include "compare/agreement.h"
#include "trials/coverage.h"
#include "verdict/trial_comparison.h"

namespace twinrun {

/// A candidate's agreement with the reference over the given samples, and the gates on it. It holds no sample.
class QualityCheck {
 public:
  explicit QualityCheck(const QualityGates& gates) : gates_(gates) {}

  void observe(Baseline& baseline, const TrialComparison& comparison);
  std::vector<Agreement> list_agreements() const;
  /// A message for each gate that an output fails. Throws UsageError for a gate that applies to no output.
  std::vector<std::string> list_failed_gates() const;
  /// Revokes the goal of each output whose predictions mostly change, unless a gate says how many may.
  void revoke_poor_outputs(Coverage& coverage) const;

 private:
  const QualityGates& gates_;
  std::map<std::string, Tally> tallies_;  ///< By output.
  std::optional<bool> has_given_inputs_;
};

}  // namespace twinrun
