#include "graph/use_def.h"

#include <algorithm>
#include <set>

#include "graph/operators.h"

namespace twinrun {

UseDefIndex::UseDefIndex(const Graph& graph)
    : graph_(graph), producers_(graph.values.size(), -1), consumers_(graph.values.size()), data_(graph.values.size()) {
  for (const int input : graph.inputs) {
    if (input >= 0) data_[input] = true;
  }
  for (int k = 0; k < std::ssize(graph.nodes); ++k) {
    const Node& node = graph.nodes[k];
    const bool data = std::ranges::any_of(node.inputs, [&](int value_id) -> bool { return data_[value_id]; }) &&
                      !operator_of(node).is(Operator::reads_shape);
    for (const int input : node.inputs) consumers_[input].push_back(k);
    for (const int output : node.outputs) {
      producers_[output] = k;
      data_[output] = data;
    }
  }
}

std::vector<int> UseDefIndex::nodes_behind(std::span<const int> value_ids,
                                           const std::function<bool(int)>& stops) const {
  std::set<int> nodes;
  for (std::vector<int> open(value_ids.begin(), value_ids.end()); !open.empty();) {
    const int node = producers_[open.back()];
    open.pop_back();
    if (node < 0 || !nodes.insert(node).second) continue;
    std::ranges::remove_copy_if(graph_.nodes[node].inputs, std::back_inserter(open), stops);
  }
  return {nodes.begin(), nodes.end()};
}

void UseDefIndex::follow(int start, const std::function<bool(const Node&, int)>& visit) const {
  std::set<int> passed;
  for (std::vector<int> open{start}; !open.empty();) {
    const int value_id = open.back();
    open.pop_back();
    for (const int consumer : consumers_[value_id]) {
      const Node& node = graph_.nodes[consumer];
      if (visit(node, value_id) && passed.insert(consumer).second) {
        open.insert(open.end(), node.outputs.begin(), node.outputs.end());
      }
    }
  }
}

void UseDefIndex::follow_in_order(const std::set<int>& starts, int most,
                                  const std::function<bool(const Node&, int)>& visit) const {
  std::set<int> next;
  for (const int value_id : starts) next.insert(consumers_[value_id].begin(), consumers_[value_id].end());
  for (; !next.empty() && most > 0; --most) {
    const Node& node = graph_.nodes[next.extract(next.begin()).value()];
    for (const int output : node.outputs) {
      if (visit(node, output)) next.insert(consumers_[output].begin(), consumers_[output].end());
    }
  }
}

std::vector<int> result_value_ids(const Graph& graph) {
  std::vector<int> value_ids;
  for (const Leaf& leaf : flatten(graph.outputs)) value_ids.push_back(static_cast<int>(leaf.value.get<std::int64_t>()));
  value_ids.insert(value_ids.end(), graph.inputs_after.begin(), graph.inputs_after.end());
  return value_ids;
}

}  // namespace twinrun
