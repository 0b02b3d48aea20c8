#include "diagnose/blame.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "graph/operators.h"

namespace twinrun {
namespace {

/// Whether a node changes its first input.
bool is_in_place(const Node& node) { return node.op.ends_with('_') && !node.inputs.empty(); }

void add_once(std::vector<Culprit>& culprits, const Culprit& culprit) {
  const auto same = [&](const Culprit& other) {
    return std::tie(other.op, other.node, other.source) == std::tie(culprit.op, culprit.node, culprit.source);
  };
  if (std::ranges::none_of(culprits, same)) culprits.push_back(culprit);
}

}  // namespace

const Node* counterpart(const Node& node, const Graph& graph, const std::vector<int>& nodes) {
  const std::string name = operator_of(node).name;
  const auto found = std::find_if(nodes.rbegin(), nodes.rend(),
                                  [&](int other) { return operator_of(graph.nodes[other]).name == name; });
  return found == nodes.rend() ? nullptr : &graph.nodes[*found];
}

std::vector<int> significant_nodes(const Graph& graph, const std::vector<int>& nodes) {
  const UseDefIndex use_def(graph);
  const auto grade = [&](int number) {
    const Node& node = graph.nodes[number];
    const Operator op = operator_of(node);
    if (!use_def.is_data(node)) return op.is(Operator::moves) || op.family == Family::shape ? 0 : 1;
    if (op.family == Family::identity) return 1;
    if (op.family == Family::reshape || node.op == "write") return 2;
    // These two are how one framework lays out an operand that another takes as it is.
    return (op.family == Family::transpose || op.family == Family::expand) && number != nodes.back() ? 2 : 3;
  };
  int best = 0;
  for (const int number : nodes) best = std::max(best, grade(number));
  std::vector<int> kept;
  std::ranges::copy_if(nodes, std::back_inserter(kept), [&](int number) { return grade(number) == best; });
  return kept;
}

Culprit culprit_of(const Node& node) {
  Node call;
  call.op = node.call;
  const bool alike = node.call.empty() || operator_of(call).name == operator_of(node).name ||
                     node.op.find(node.call) != std::string::npos;
  if (alike) return {node.call.empty() ? node.op : node.call, node.name, node.module, node.source};
  return {text("{} ({})", node.call, node.op), node.name, node.module, node.source};
}

std::vector<Culprit> culprits_of(const Graph& graph, const std::vector<int>& nodes) {
  std::vector<Culprit> culprits;
  for (std::size_t k = 0; k < nodes.size(); ++k) {
    // Several operators from one call are that call.
    Node node = graph.nodes[nodes[k]];
    const auto same_call = [&](std::size_t other) {
      return other < nodes.size() && !node.call.empty() && graph.nodes[nodes[other]].call == node.call &&
             graph.nodes[nodes[other]].source == node.source;
    };
    if (same_call(k - 1) || same_call(k + 1)) node.op = node.call;
    add_once(culprits, culprit_of(node));
  }
  return culprits;
}

std::vector<Culprit> culprits_of(const Region& region, const Graph& reference, const Graph& candidate) {
  const std::vector<int> ours = significant_nodes(reference, region.reference_nodes);
  std::vector<int> theirs = significant_nodes(candidate, region.candidate_nodes);
  if (region.raises || region.overflows) theirs = {region.candidate_nodes.back()};

  std::vector<Culprit> candidate_culprits;
  for (const int number : theirs) {
    const Node& node = candidate.nodes[number];
    Culprit culprit = culprit_of(node);
    const Node* origin = counterpart(node, reference, ours);
    if (origin == nullptr && !ours.empty() && (ours.size() == 1 || node.source.empty()))
      origin = &reference.nodes[ours.back()];
    if (origin != nullptr && !origin->module.empty()) culprit.module = origin->module;
    if (origin != nullptr && !origin->source.empty()) culprit.source = origin->source;
    add_once(candidate_culprits, culprit);
  }

  std::vector<int> lacking;
  const bool has_convolution = std::ranges::any_of(
      theirs, [&](int number) { return operator_of(candidate.nodes[number]).family == Family::conv; });
  for (const int number : ours) {
    const Node& node = reference.nodes[number];
    const bool folded = has_convolution && operator_of(node).family == Family::batch_normalization;
    if (!folded && !region.overflows && counterpart(node, candidate, theirs) == nullptr) lacking.push_back(number);
  }
  std::vector<Culprit> originals = culprits_of(reference, lacking);
  for (Culprit& culprit : originals) culprit.node = theirs.empty() ? "" : candidate.nodes[theirs.back()].name;

  if (candidate_culprits.size() > 16 && !originals.empty()) return originals;
  // What the user wrote says more than the many nodes that it became, and less than the one.
  std::vector<Culprit> culprits = candidate_culprits.size() == 1 ? candidate_culprits : originals;
  for (const Culprit& culprit : candidate_culprits.size() == 1 ? originals : candidate_culprits)
    add_once(culprits, culprit);
  return culprits;
}

std::vector<Neighbor> list_neighbors(const Graph& graph, const std::vector<int>& culprits) {
  constexpr std::size_t most = 24;
  const UseDefIndex use_def(graph);
  std::set<int> nodes(culprits.begin(),
                      culprits.begin() + static_cast<std::ptrdiff_t>(std::min(culprits.size(), most / 2)));
  for (int hop = 0; hop < 2; ++hop) {
    for (const int number : std::set(nodes)) {
      std::vector<int> near;
      for (const int value_id : graph.nodes[number].inputs)
        near.push_back(use_def.is_data(value_id) ? use_def.producer(value_id) : -1);
      for (const int value_id : graph.nodes[number].outputs)
        std::ranges::copy(use_def.consumers(value_id), std::back_inserter(near));
      for (const int other : near) {
        if (other >= 0 && nodes.size() < most) nodes.insert(other);
      }
    }
  }
  std::vector<Neighbor> neighbours;
  for (const int number : nodes) {
    const Node& node = graph.nodes[number];
    Neighbor& neighbor = neighbours.emplace_back(node.op, node.name.empty() ? node.module : node.name);
    neighbor.is_culprit = std::ranges::count(culprits, number) > 0;
    for (const int value_id : node.inputs) {
      if (const auto source = nodes.find(use_def.producer(value_id)); source != nodes.end())
        neighbor.inputs.push_back(static_cast<int>(std::distance(nodes.begin(), source)));
    }
  }
  return neighbours;
}

bool orders_ties(const Trace& trace, const std::vector<int>& nodes) {
  return std::ranges::any_of(nodes, [&](int number) {
    const Node& node = trace.graph().nodes[number];
    const Trace::TensorSummary* input = node.inputs.empty() ? nullptr : trace.summary(node.inputs[0]);
    const bool stable = numbers_in(node.attributes["stable"]) == std::vector{1.0};
    if (input == nullptr || stable || !operator_of(node).is(Operator::open_order)) return false;
    std::vector<double> values = to_doubles(trace.tensor(node.inputs[0]));
    std::erase_if(values, [](double value) { return std::isnan(value); });
    std::ranges::sort(values);
    return std::ranges::adjacent_find(values) != values.end();
  });
}

std::vector<int> writes_to_constants(const Graph& graph) {
  const UseDefIndex use_def(graph);
  std::vector<int> found;
  for (int number = 0; number < std::ssize(graph.nodes); ++number) {
    const Node& node = graph.nodes[number];
    if (is_in_place(node) && !use_def.is_data(node.inputs[0])) found.push_back(number);
  }
  return found;
}

bool updates_state(const Graph& graph, const std::vector<int>& nodes) {
  return std::ranges::any_of(nodes, [&](int number) {
    const Node& node = graph.nodes[number];
    return is_in_place(node) && !graph.values[node.inputs[0]].name.empty() &&
           std::ranges::count(graph.inputs, node.inputs[0]) == 0;
  });
}

}  // namespace twinrun
