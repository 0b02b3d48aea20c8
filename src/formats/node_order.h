#pragma once

#include "twinrun/graph.h"

namespace twinrun {

/// An order in which the nodes can run, as near to the one they have as their edges allow. Throws UsageError if there
/// is none, or if a value is written twice.
std::vector<std::size_t> running_order(const Graph& graph);

/// Files may list sources in any order. `sources` holds something for each node, and is sorted with them.
template <class Source>
void sort_nodes(Graph& graph, std::vector<Source>& sources) {
  std::vector<Node> sorted_nodes;
  std::vector<Source> sorted_sources;
  for (const std::size_t k : running_order(graph)) {
    sorted_nodes.push_back(std::move(graph.nodes[k]));
    sorted_sources.push_back(sources[k]);
  }
  graph.nodes = std::move(sorted_nodes);
  sources = std::move(sorted_sources);
}

}  // namespace twinrun
