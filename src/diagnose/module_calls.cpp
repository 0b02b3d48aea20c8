#include "diagnose/module_calls.h"

#include "diagnose/blame.h"

namespace twinrun {
namespace {

bool fails_alone(const ModuleCall& part, const Failure& failure) {
  return try_run([&] {
           const double timeout = failure.baseline.reference().timeout();
           const ModuleCall::Sides sides = part.make();
           Reference reference(sides.reference, nullptr, sides.inputs, timeout);
           Baseline baseline(
               reference, {sides.inputs, std::vector(failure.baseline.trial().history.size(), sides.inputs)}, timeout);
           const TrialComparison comparison = compare_trial(baseline, *sides.candidate, {failure.policy.precision});
           return !comparison.mismatches.empty() &&
                  comparison.mismatches[0].kind == failure.comparison.mismatches[0].kind;
         })
      .value_or({});
}

}  // namespace

std::vector<Cause> locate_by_module_calls(const Failure& failure) {
  const Trial& trial = failure.baseline.trial();
  const std::vector<ModuleCall> parts = call_capability(*failure.candidate, &ModuleSource::list_module_calls,
                                                        trial.create_call(failure.baseline.reference().timeout()))
                                            .value_or({});
  if (parts.empty()) return {};
  // Parts are in the order in which their calls begin, so a layer's own come straight after it.
  int blamed = 0;
  int budget = 100;
  bool has_submodules = false;
  for (int k = 1; k < std::ssize(parts) && budget > 0; ++k) {
    if (parts[k].parent != blamed) continue;
    --budget;
    has_submodules = !fails_alone(parts[k], failure);
    if (!has_submodules) blamed = k;
  }
  Cause cause{.culprits = {culprit_of(parts[blamed].node)}};
  if (budget > 0)
    cause.why =
        has_submodules
            ? "each of its layers converts rightly on its own, so the fault is in its own code or in how they combine"
            : "it converts wrongly on its own";
  return {cause};
}

}  // namespace twinrun
