#pragma once

#include "diagnose/pairing.h"
#include "twinrun/report.h"

// What is different about the nodes that are blamed: their attributes and weights.
namespace twinrun {

/// Whether two attributes say the same. A list may repeat the other, as pads at both ends repeat a padding.
bool same_attribute(const Value& ours, const Value& theirs);

struct Differences {
  std::string words;         ///< Empty if none is seen.
  bool is_specific = false;  ///< They name attributes or weights, and not just other operators.
};
/// How the region's nodes differ from their counterparts.
Differences differences_in(const Region& region, GraphInterpreter& reference, GraphInterpreter& candidate);

/// Fewer nodes, where the region shows which are at fault: its last ones, if they are one operator with other
/// attributes; or, of those that one operator became, the only one that is out of place or has other weights.
Region narrowed(Region region, GraphInterpreter& reference, GraphInterpreter& candidate);

/// The first layer normalization whose epsilon is not the reference's, and how. Deep in a model, no input may show it.
std::optional<std::pair<Culprit, std::string>> other_epsilon(const Graph& reference, const Graph& candidate);

}  // namespace twinrun
