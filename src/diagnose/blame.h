#pragma once

#include "diagnose/pairing.h"
#include "twinrun/report.h"

// Turning nodes into what a person reads: which operators to name, and what kind they are.
namespace twinrun {

/// The nodes that compute on the inputs. If none does, those that move them; and if none does, all.
std::vector<int> significant_nodes(const Graph& graph, const std::vector<int>& nodes);

/// The last node among `nodes` that does what `node` does, or null.
const Node* counterpart(const Node& node, const Graph& graph, const std::vector<int>& nodes);

Culprit culprit_of(const Node& node);
/// One for each node, or for each call of the user's that made several.
std::vector<Culprit> culprits_of(const Graph& graph, const std::vector<int>& nodes);
/// The candidate's nodes with the reference's source lines, and the reference's nodes that the candidate lacks.
std::vector<Culprit> culprits_of(const Region& region, const Graph& reference, const Graph& candidate);

/// The nodes within two edges of the culprits.
std::vector<Neighbor> list_neighbors(const Graph& graph, const std::vector<int>& culprits);

/// Whether the nodes sort or rank values that hold ties, whose order they do not promise.
bool orders_ties(const Trace& trace, const std::vector<int>& nodes);
/// The nodes that write in place into a tensor made without the inputs, which a converter may take for a constant.
std::vector<int> writes_to_constants(const Graph& graph);
/// Whether the nodes update something that the model keeps between calls.
bool updates_state(const Graph& graph, const std::vector<int>& nodes);

}  // namespace twinrun
