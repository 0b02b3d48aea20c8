#include "check/reference_source.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "graph/literal_source.h"
#include "graph/operators.h"

namespace twinrun {

void validate(const CheckOptions& options) {
  for (const Tolerances* tolerances : {&options.rtol, &options.atol}) {
    const auto valid = [](const auto& entry) { return entry.second >= 0; };
    if (!(tolerances->all.value_or(0) >= 0) || !std::ranges::all_of(tolerances->named, valid))
      throw UsageError("rtol and atol must be zero or more");
  }
  for (const auto& [name, range] : options.ranges) {
    if (!(range.low <= range.high) || !std::isfinite(range.high - range.low))
      throw UsageError(text("the range of \"{}\" must be finite, with its low end first", name));
  }
  if (const double share = options.gates.min_top1.value_or(0); !(0 <= share && share <= 1))
    throw UsageError("min_top1 is a share, from 0 to 1");
  if (options.trials.value_or(1) < 1) throw UsageError("trials must be 1 or more");
  if (options.only_trial.value_or(0) < 0) throw UsageError("a trial's number is 0 or more");
  if (!(options.budget.value_or(1) > 0)) throw UsageError("budget must be more than 0 seconds");
  if (!(options.timeout > 0)) throw UsageError("timeout must be more than 0 seconds");
}

ModelAnalysis analyze_model(Executable& model, const Trial& example, double timeout, bool has_dynamic_axes,
                            std::string_view side) {
  ModelAnalysis analysis;
  const auto add_failure = [&](std::string_view what, const ModelError& error) {
    if (error.kind == ModelError::Kind::unsupported) return;
    analysis.failures.push_back(
        {text("the {}'s {}", side, what), false, false, "they could not be read: " + summarize_error(error.what())});
  };
  const auto literals = call_capability(model, &LiteralSource::list_literals);
  if (!literals) add_failure("literals", literals.error());
  analysis.literals = literals.value_or({});
  const Result<InterpreterPtr> interpreter = create_trial_interpreter(model, example, true, timeout);
  if (!interpreter) add_failure("constants", interpreter.error());
  analysis.interpreter = interpreter.value_or(nullptr);
  if (!analysis.interpreter || !analysis.interpreter->is_recording()) return analysis;
  const auto decides = [](const Node& node) { return operator_of(node).is(Operator::decides); };
  if (!has_dynamic_axes && std::ranges::none_of(analysis.interpreter->graph().nodes, decides)) return analysis;
  const auto branches = call_capability(model, &BranchSource::list_branches, example.create_call(timeout));
  if (!branches) add_failure("branches", branches.error());
  analysis.branches = branches.value_or({});
  return analysis;
}

}  // namespace twinrun
