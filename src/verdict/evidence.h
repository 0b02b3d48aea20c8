#pragma once

#include "tolerance/waivers.h"
#include "twinrun/report.h"

namespace twinrun {

/// The elements of one output that were outside their error bounds in one trial.
struct OutputComparison {
  int trial = 0;
  std::string output = {};
  std::int64_t mismatch_count = 0;  ///< Those that no waiver covers. A wrong shape, dtype or structure counts as one.
  std::int64_t waived_count = 0;
  WaiverKind waiver = WaiverKind::none;
};

/// An exception, a crash, a timeout, a leak or a write outside a tensor.
struct CandidateFailure {
  int trial = 0;
  std::string message = {};
};

/// All that a verdict depends on.
struct Evidence {
  std::vector<OutputComparison> comparisons = {};
  std::vector<CandidateFailure> failures = {};
  std::vector<CoverageGoal> goals = {};
};

/// `differs` for a failure or a mismatch, or under `is_strict` a waived one. Otherwise `inconclusive` for an unmet
/// required goal, or if no goal is met. Otherwise `same`.
Verdict decide_verdict(const Evidence& evidence, bool is_strict);

/// The verdict of several checks: the worst of theirs, and `inconclusive` for none.
Verdict combine_verdicts(const std::vector<Verdict>& verdicts);

}  // namespace twinrun
