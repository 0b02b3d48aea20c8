#pragma once

#include "trials/profile.h"

namespace twinrun {

/// Sets each input's role and valid values from the operators that read it. `graph` may be null, and `example` empty.
void read_input_roles(Profile& profile, const Graph* graph, const Inputs& example);

}  // namespace twinrun
