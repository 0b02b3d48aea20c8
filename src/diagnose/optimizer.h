#pragma once

#include "diagnose/locate.h"

namespace twinrun {

/// Locates faults that show only when nodes are compiled together, so that exposing a value would hide them: cuts ever
/// smaller subgraphs from `trace` and has the candidate make each into a model. Empty if no subgraph fails.
std::vector<Cause> locate_by_cutting(const Failure& failure, const Trace& trace);

/// Names the fewest optimizer passes without which the cause is gone, and how to switch them off.
void name_passes(const Failure& failure, Cause& cause, bool is_only_cause);

}  // namespace twinrun
