#include "diagnose/case.h"

#include <algorithm>
#include <set>

#include "graph/evaluate.h"

namespace twinrun {
namespace {

/// The values that some nodes read but do not write.
std::set<int> boundary(const Graph& graph, const std::vector<int>& nodes) {
  std::set<int> value_ids;
  for (const int node : nodes) value_ids.insert(graph.nodes[node].inputs.begin(), graph.nodes[node].inputs.end());
  for (const int node : nodes) {
    for (const int output : graph.nodes[node].outputs) value_ids.erase(output);
  }
  return value_ids;
}

}  // namespace

std::vector<Inputs> Case::earlier_calls() const {
  if (!earlier_dtype) return {};
  Inputs earlier = inputs;
  for (Tensor& input : earlier) input = cast(input, is_exact(input.dtype()) ? input.dtype() : *earlier_dtype);
  return {earlier};
}

std::optional<CaseResult> run_case(const Case& small, double timeout) {
  return try_run([&]() -> std::optional<CaseResult> {
           const ExecutablePtr candidate =
               get_or_throw(call_capability(*small.maker, &SubgraphCompiler::compile_subgraph,
                                            *small.candidate.interpreter, small.candidate.subgraph, small.inputs));
           if (!candidate) return std::nullopt;
           const ExecutablePtr runner = create_subgraph_runner(small.reference.interpreter, small.reference.subgraph);
           Reference reference(runner, create_trial_interpreter(*runner, {}, true, timeout).value().get(), small.inputs,
                               timeout);
           Trial trial{small.inputs, {}, "", Trial::given};
           trial.history = small.earlier_calls();
           Baseline baseline(reference, trial, timeout);
           TrialComparison comparison =
               compare_trial(baseline, *candidate, {.precision = small.precision, .allows_waivers = false});
           if (comparison.mismatches.empty()) return std::nullopt;
           return CaseResult{std::move(comparison.mismatches.front()), candidate, baseline.results()};
         })
      .value_or({});
}

std::optional<Case> case_of_nodes(const Trace& trace, const std::vector<int>& nodes, const ExecutablePtr& maker,
                                  std::optional<DType> precision) {
  const Graph& graph = trace.graph();
  Subgraph subgraph{nodes, {}, {}, {}};
  Inputs inputs;
  for (const int value_id : boundary(graph, nodes)) {
    const bool is_data = trace.use_def().is_data(value_id);
    if (!is_data && trace.use_def().producer(value_id) < 0) continue;
    if (trace.summary(value_id) == nullptr) return std::nullopt;
    if (is_data) {
      subgraph.inputs.push_back(value_id);
      inputs.push_back(trace.tensor(value_id).contiguous());
    } else {
      subgraph.constants[value_id] = trace.tensor(value_id);
    }
  }
  // Only what is used outside is an output. Exposing more would undo the fusions that are under test.
  const std::vector<int> results = result_value_ids(graph);
  for (const int node : nodes) {
    for (const int value_id : graph.nodes[node].outputs) {
      const auto outside = [&](int consumer) { return !std::ranges::binary_search(nodes, consumer); };
      const bool leaves = std::ranges::any_of(trace.use_def().consumers(value_id), outside) ||
                          std::ranges::count(results, value_id) > 0;
      if (leaves && trace.summary(value_id) != nullptr) subgraph.outputs.push_back(value_id);
    }
  }
  if (subgraph.outputs.empty()) return std::nullopt;
  return Case{{trace.interpreter(), subgraph}, {trace.interpreter(), subgraph}, maker, inputs, precision};
}

Case create_layer_case(const InterpreterPtr& candidate, const std::vector<int>& nodes,
                       const std::map<int, Tensor>& inputs, int output_id, const Tensor& expected,
                       const ExecutablePtr& maker, DType precision) {
  Case small{{candidate, {{}, std::vector(inputs.size(), -1), {output_id}, {{output_id, expected}}}},
             {candidate, {nodes, {}, {output_id}, {}}},
             maker,
             {},
             precision == DType::int8 ? DType::bfloat16 : precision,
             true};
  for (const auto& [value_id, tensor] : inputs) {
    small.candidate.subgraph.inputs.push_back(value_id);
    small.inputs.push_back(tensor.contiguous());
  }
  return small;
}

std::optional<Case> case_of_region(const Region& region, const Trace& reference, const InterpreterPtr& candidate,
                                   const ExecutablePtr& maker, std::optional<DType> precision) {
  const auto* expected = region.expected.get_if<Tensor>();
  if (region.candidate_nodes.empty() || expected == nullptr || !candidate->can_replay()) return std::nullopt;
  Case small{{reference.interpreter(), {region.reference_nodes, {}, {region.reference_value_id}, {}}},
             {candidate, {region.candidate_nodes, {}, {region.candidate_value_id}, {}}},
             maker,
             {},
             precision};
  small.is_rigid = !identical(*expected, reference.tensor(region.reference_value_id));
  std::set<int> needed = boundary(reference.graph(), region.reference_nodes);
  std::erase_if(needed, [&](int value_id) { return !reference.use_def().is_data(value_id); });
  for (const auto& [value_id, input] : region.inputs) {
    const auto* value = input.value.get_if<Tensor>();
    if (value == nullptr) return std::nullopt;
    small.inputs.push_back(value->contiguous());
    small.candidate.subgraph.inputs.push_back(value_id);
    const bool shared = needed.erase(input.reference_value_id) > 0;
    small.reference.subgraph.inputs.push_back(shared ? input.reference_value_id : -1);
    small.is_rigid |= !shared || !identical(*value, reference.tensor(input.reference_value_id));
  }
  small.is_rigid |= !needed.empty() || !reference.interpreter()->can_replay();
  if (small.is_rigid) {
    small.reference.subgraph = {{},
                                std::vector(small.inputs.size(), -1),
                                {region.reference_value_id},
                                {{region.reference_value_id, *expected}}};
  }
  return small;
}

}  // namespace twinrun
