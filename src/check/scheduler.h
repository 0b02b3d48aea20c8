#pragma once

#include "check/reference_source.h"
#include "trials/coverage.h"

namespace twinrun {

/// What takes the trials of one plan: the check of a candidate, or a recording.
class TrialConsumer {
 public:
  virtual ~TrialConsumer() = default;

  /// Whether no further trial can change the verdict or add a finding.
  virtual bool is_finished() const { return false; }
  /// Why a trial is outside the domain that this consumer is held to. Empty if it is inside.
  virtual std::string find_exclusion(const Trial& /*trial*/) const { return {}; }
  /// Meets the goals of `planned`, or gives the reason that they stay unmet.
  virtual void consume(Baseline& baseline, const PlannedTrial& planned, int number) = 0;

  Plan plan;
  Coverage coverage;
  bool has_state = false;  ///< A side has changed its state in a call.
};

/// Runs each consumer's plan in its own order, as far as the options allow. Where plans share a trial, the reference
/// runs it once. Returns a summary of the trials that the reference rejected, if there are any.
std::optional<NotRun> run_trials(ReferenceSource& source, const std::vector<TrialConsumer*>& consumers,
                                 const CheckOptions& options);

/// The reason of a goal whose inputs the reference rejects starts with this.
inline constexpr std::string_view rejection_prefix = "the reference rejects the inputs";

}  // namespace twinrun
