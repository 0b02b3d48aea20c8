#pragma once

#include "tolerance/waivers.h"
#include "twinrun/graph.h"

namespace twinrun {

/// Replaces the outputs of a node, where `kind` leaves them open, with others that a correct kernel could give or that
/// show what depends on them. `variant` selects among those. Returns whether it replaced any.
bool replace_open_results(WaiverKind kind, int variant, GraphInterpreter& interpreter, int node_index,
                          const Value::List& inputs, Value::List& outputs);

/// `tensor` with a value that depends on `variant` in place of each element whose square would overflow, or of each
/// NaN for the kind `unspecified_nan`. Empty if it has no such element.
std::optional<Tensor> replace_open_elements(WaiverKind kind, int variant, const Tensor& tensor);

}  // namespace twinrun
