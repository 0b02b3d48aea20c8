#include "check/branch_goals.h"

#include "base/text.h"
#include "graph/evaluate.h"
#include "graph/use_def.h"

namespace twinrun {
namespace {

std::string get_goal_name(const std::string& location) { return "the branch at " + short_source(location); }

std::map<std::string, std::set<bool>> group_by_source(const std::vector<Branch>& branches) {
  std::map<std::string, std::set<bool>> decisions;
  for (const Branch& branch : branches) {
    if (!branch.is_size) decisions[branch.source].insert(branch.is_taken);
  }
  return decisions;
}

/// The If nodes whose conditions depend on the inputs' values, by the id of the condition.
std::map<int, std::string> find_conditions(const Graph& graph) {
  std::map<int, std::string> conditions;
  if (!std::ranges::contains(graph.nodes, "If", &Node::op)) return conditions;
  const UseDefIndex use_def(graph);
  for (const Node& node : graph.nodes) {
    if (node.op == "If" && !node.inputs.empty() && use_def.is_data(node.inputs[0]) &&
        use_def.producer(node.inputs[0]) >= 0)
      conditions.emplace(node.inputs[0], text("If \"{}\"", node.name));
  }
  return conditions;
}

}  // namespace

BranchGoals::BranchGoals(Executable& model, const ModelAnalysis& analysis, const Trial& example, double timeout,
                         Coverage& coverage)
    : model_(model), interpreter_(analysis.interpreter), timeout_(timeout) {
  if (!interpreter_) return;
  const bool is_recording = interpreter_->is_recording();
  for (const auto& [location, ways] : is_recording ? group_by_source(analysis.branches) : list_decisions(example)) {
    if (ways.size() == 2) {
      coverage.set_met(get_goal_name(location));
      continue;
    }
    const Result<Value> inverted = try_run([&] {
      if (is_recording)
        return get_or_throw(
            call_capability(model, &BranchSource::invert_branch, example.create_call(timeout), location));
      Value outputs;
      evaluate_conditions(example, location, outputs);
      return outputs;
    });
    const Result<Observation> usual = inverted ? perform(model, example, timeout) : std::unexpected(inverted.error());
    if (!usual || compare(*inverted, usual->outcome.outputs, {.equal_nan = true}).verdict != Verdict::differs) {
      continue;
    }
    coverage.set_unmet(get_goal_name(location), true,
                       "every trial takes it the same way. Give a sample that takes the other with --inputs");
    open_.emplace(location, *ways.begin());
  }
}

std::map<std::string, std::set<bool>> BranchGoals::evaluate_conditions(const Trial& trial, const std::string& inverted,
                                                                       Value& outputs) const {
  const Graph& graph = interpreter_->graph();
  const std::map<int, std::string> conditions = find_conditions(graph);
  std::map<std::string, std::set<bool>> decisions;
  if (conditions.empty()) return decisions;
  outputs = evaluate(*interpreter_, trial.inputs, [&](int node, const Value::List& /*inputs*/, Value::List& results) {
              for (std::size_t k = 0; k < results.size(); ++k) {
                const auto condition = conditions.find(graph.nodes[node].outputs[k]);
                if (condition == conditions.end()) continue;
                const bool is_true = numbers_in(results[k]) != std::vector{0.0};
                decisions[condition->second].insert(is_true);
                if (condition->second == inverted)
                  results[k] =
                      from_doubles(DType::boolean, results[k].get<Tensor>().shape(), std::array{is_true ? 0.0 : 1.0});
              }
            }).outputs;
  return decisions;
}

std::map<std::string, std::set<bool>> BranchGoals::list_decisions(const Trial& trial) const {
  // A trial whose decisions cannot be read meets no goal.
  if (interpreter_->is_recording())
    return group_by_source(
        call_capability(model_, &BranchSource::list_branches, trial.create_call(timeout_)).value_or({}));
  Value outputs;
  return try_run([&] { return evaluate_conditions(trial, "", outputs); }).value_or({});
}

void BranchGoals::observe(const Trial& trial, Coverage& coverage) {
  if (open_.empty() || !trial.history.empty()) return;
  for (const auto& [location, ways] : list_decisions(trial)) {
    const auto decision = open_.find(location);
    if (decision == open_.end() || !ways.contains(!decision->second)) continue;
    coverage.set_met(get_goal_name(location));
    open_.erase(decision);
  }
}

}  // namespace twinrun
