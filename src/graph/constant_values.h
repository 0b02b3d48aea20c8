#pragma once

#include "twinrun/graph.h"

namespace twinrun {

/// For each value, whether it is the same for all finite inputs of one shape: because no input reaches it, or because
/// the ranges of its operands fix it, as in relu(-abs(x)).
std::vector<bool> find_constant_values(const Graph& graph);

}  // namespace twinrun
