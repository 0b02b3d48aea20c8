#include <algorithm>
#include <cmath>

#include "diagnose/matcher.h"
#include "diagnose/pairing.h"
#include "graph/evaluate.h"
#include "graph/operators.h"

namespace twinrun {
namespace {

struct Seen {
  int partner = -1;
  int after = -1;          ///< The reference's last node that it is known to follow.
  bool is_correct = true;  ///< It pairs, or something computed from it does.
};

/// The value of the reference's that a wrong one stands for: the nearest of those that follow and are not taken.
std::optional<Matcher::Match> intended(const Trace& reference, const Matcher& matcher, const Tensor& wrong, int after,
                                       const std::vector<bool>& taken) {
  const std::vector<Node>& nodes = reference.graph().nodes;
  std::optional<Matcher::Match> best;
  double least = HUGE_VAL;
  int chances = 4;
  for (int number = after + 1; number < std::ssize(nodes) && chances > 0; ++number) {
    for (const int value_id : nodes[number].outputs) {
      const Trace::TensorSummary* summary = reference.summary(value_id);
      if (taken[value_id] || summary == nullptr || !reference.use_def().is_data(value_id) ||
          summary->header.size() != wrong.size())
        continue;
      --chances;
      Matcher::Match match{value_id, wrong.shape()};
      const double error = measure(wrong, matcher.value(match), {}).rms_error();
      if (best && !(error < least / 2)) continue;
      match.error = matcher.error(wrong, matcher.value(match), value_id);
      best = match;
      least = error;
    }
  }
  return best;
}

}  // namespace

Pairing first_difference(const Trace& reference, GraphInterpreter& candidate) {
  // Nothing is replaced, so each value has the error of all the nodes before it.
  const Matcher matcher(reference, 0.5);
  const Graph& graph = candidate.graph();
  const UseDefIndex use_def(graph);
  std::vector<Seen> seen(graph.values.size());
  std::vector<bool> taken(reference.graph().values.size());
  std::map<int, Level> levels;
  Pairing pairing;
  evaluate(candidate, reference.inputs(), [&](int number, const Value::List& /*inputs*/, Value::List& outputs) {
    const Node& node = graph.nodes[number];
    int after = -1;
    for (const int value_id : node.inputs) after = std::max(after, seen[value_id].after);
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const auto* tensor = outputs[k].get_if<Tensor>();
      if (tensor == nullptr || !use_def.is_data(node)) continue;
      ++pairing.values;
      seen[node.outputs[k]] = {-1, after, false};
      const auto match = matcher.find(*tensor, node, after);
      if (!match) continue;
      ++pairing.paired;
      taken[match->value_id] = true;
      // All zeros, or a few integers, can be right by chance after a fault.
      const bool is_telling = reference.summary(match->value_id)->signal > 0;
      seen[node.outputs[k]] = {match->value_id, reference.use_def().producer(match->value_id), is_telling};
      levels[number] = level_of(node, reference, match->value_id, 2 * match->error);
    }
  });

  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!use_def.is_data(*node) ||
        std::ranges::none_of(node->outputs, [&](int value_id) { return seen[value_id].is_correct; }))
      continue;
    for (const int value_id : node->inputs) seen[value_id].is_correct = true;
  }
  for (const int number : use_def.nodes_behind(result_value_ids(graph), [](int) { return false; })) {
    const Node& node = graph.nodes[number];
    const auto wrong = std::ranges::find_if(
        node.outputs, [&](int value_id) { return !seen[value_id].is_correct && seen[value_id].partner < 0; });
    if (wrong == node.outputs.end()) continue;
    Region& region = pairing.regions.emplace_back(Region{{}, {number}});
    const Tensor value = candidate.run_node(number, {})[wrong - node.outputs.begin()].get<Tensor>();
    if (const auto match = intended(reference, matcher, value, seen[*wrong].after, taken)) {
      region.reference_nodes = {reference.use_def().producer(match->value_id)};
      levels[number] = level_of(node, reference, match->value_id, 2 * match->error);
      levels[number].is_culprit = true;
    }
    break;
  }
  for (auto& entry : levels) pairing.levels.push_back(std::move(entry.second));
  return pairing;
}

}  // namespace twinrun
