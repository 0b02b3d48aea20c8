#include <algorithm>
#include <cmath>

#include "base/attempt.h"
#include "diagnose/matcher.h"
#include "diagnose/pairing.h"
#include "graph/evaluate.h"

namespace twinrun {

std::optional<std::size_t> known_fault(const Trace& reference, GraphInterpreter& candidate,
                                       const std::vector<Disagreement>& targets,
                                       const std::vector<FaultBoundary>& fault_boundaries) {
  const Graph& graph = candidate.graph();
  const std::pair counts{graph.values.size(), reference.graph().values.size()};
  if (fault_boundaries.empty() ||
      std::ranges::count(fault_boundaries, counts, &FaultBoundary::value_counts) != std::ssize(fault_boundaries))
    return {};

  // No value is replaced on the way to those that must be right, so they get the verdict's whole margin.
  const Matcher matcher(reference, 0.5);
  const auto expected = [&](const ValuePair& pair_of_values, const Value& value) -> std::optional<Tensor> {
    const Trace::TensorSummary* summary = reference.summary(pair_of_values.reference_value_id);
    const auto* tensor = value.get_if<Tensor>();
    if (summary == nullptr || tensor == nullptr) return std::nullopt;
    const Tensor header = summary->header.as_real();
    if (header.size() != tensor->as_real().size() ||
        (!pair_of_values.order.empty() && pair_of_values.order.size() != header.rank()))
      return std::nullopt;
    return matcher.value({pair_of_values.reference_value_id, tensor->shape(), pair_of_values.order});
  };
  const auto error = [&](const ValuePair& pair_of_values, const Value& value) {
    const std::optional<Tensor> wanted = expected(pair_of_values, value);
    return wanted ? matcher.error(value.get<Tensor>(), *wanted, pair_of_values.reference_value_id) : HUGE_VAL;
  };

  std::vector<ValuePair> checks;
  for (const Disagreement& target : targets) checks.push_back({target.candidate_value_id, target.reference_value_id});
  for (const FaultBoundary& fault_boundary : fault_boundaries)
    checks.insert(checks.end(), fault_boundary.inputs.begin(), fault_boundary.inputs.end());
  std::vector<double> errors(fault_boundaries.size());
  bool holds = true;
  const auto visit = [&](int value_id, Value& value) {
    for (std::size_t k = 0; k < fault_boundaries.size(); ++k) {
      if (fault_boundaries[k].result.candidate_value_id != value_id) continue;
      errors[k] = error(fault_boundaries[k].result, value);
      if (const auto wanted = expected(fault_boundaries[k].result, value))
        value = cast(*wanted, value.get<Tensor>().dtype());
    }
    for (const ValuePair& check : checks) holds &= check.candidate_value_id != value_id || error(check, value) <= 1;
  };
  const bool runs =
      try_run([&] {
        Value::List given = initial_values(graph, reference.inputs());
        for (int value_id = 0; value_id < std::ssize(given); ++value_id) {
          if (!given[value_id].is_none()) visit(value_id, given[value_id]);
        }
        evaluate(candidate, reference.inputs(), [&](int node, const Value::List& /*inputs*/, Value::List& outputs) {
          for (std::size_t k = 0; k < outputs.size(); ++k) visit(graph.nodes[node].outputs[k], outputs[k]);
        });
        return true;
      }).value_or({});
  const auto worst = std::ranges::max_element(errors);
  return runs && holds && *worst > 0 ? std::optional<std::size_t>(worst - errors.begin()) : std::nullopt;
}

}  // namespace twinrun
