#pragma once

#include <functional>
#include <set>
#include <span>

#include "twinrun/graph.h"

namespace twinrun {

/// Who writes and who reads each value of a graph.
class UseDefIndex {
 public:
  explicit UseDefIndex(const Graph& graph);

  /// The node that writes a value, or -1 for an input or a constant.
  int producer(int value_id) const { return producers_[value_id]; }
  const std::vector<int>& consumers(int value_id) const { return consumers_[value_id]; }
  /// Whether a value depends on the elements of the model's inputs, rather than on constants and shapes alone.
  bool is_data(int value_id) const { return data_[value_id]; }
  bool is_data(const Node& node) const { return !node.outputs.empty() && data_[node.outputs[0]]; }

  /// The nodes that compute `values` from the values at which `stops` holds, in running order.
  std::vector<int> nodes_behind(std::span<const int> value_ids, const std::function<bool(int)>& stops) const;
  /// Calls `visit(node, value)` for each node that reads `start`, and goes on to a node's outputs where it says true.
  void follow(int start, const std::function<bool(const Node&, int)>& visit) const;
  /// The same from several values, in running order and for at most `most` nodes. `visit` gets each output of a node,
  /// and says whether to go on from it.
  void follow_in_order(const std::set<int>& starts, int most, const std::function<bool(const Node&, int)>& visit) const;

 private:
  const Graph& graph_;
  std::vector<int> producers_;
  std::vector<std::vector<int>> consumers_;
  std::vector<bool> data_;
};

/// The values of a graph's outputs, then of its inputs after the call.
std::vector<int> result_value_ids(const Graph& graph);

}  // namespace twinrun
