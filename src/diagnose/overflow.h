#pragma once

#include "diagnose/locate.h"

namespace twinrun {

/// Runs a float16 candidate node by node in its declared types, which a runtime that widens them does not. If a node
/// overflows and that harms the outputs, the cause names it, and its remedy the fewest nodes that avoid it in float32.
std::optional<Cause> find_overflow(GraphInterpreter& candidate, const Inputs& inputs);

}  // namespace twinrun
