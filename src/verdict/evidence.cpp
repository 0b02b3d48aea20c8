#include "verdict/evidence.h"

#include <algorithm>

namespace twinrun {

Verdict decide_verdict(const Evidence& evidence, bool is_strict) {
  const auto fails = [&](const OutputComparison& comparison) {
    return comparison.mismatch_count > 0 || (is_strict && comparison.waived_count > 0);
  };
  if (!evidence.failures.empty() || std::ranges::any_of(evidence.comparisons, fails)) return Verdict::differs;
  const auto is_missing = [](const CoverageGoal& goal) { return goal.is_required && !goal.is_met; };
  if (std::ranges::any_of(evidence.goals, is_missing) || std::ranges::none_of(evidence.goals, &CoverageGoal::is_met))
    return Verdict::inconclusive;
  return Verdict::same;
}

Verdict combine_verdicts(const std::vector<Verdict>& verdicts) {
  if (std::ranges::contains(verdicts, Verdict::differs)) return Verdict::differs;
  return verdicts.empty() || std::ranges::contains(verdicts, Verdict::inconclusive) ? Verdict::inconclusive
                                                                                    : Verdict::same;
}

}  // namespace twinrun
