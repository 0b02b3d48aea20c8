#pragma once

#include "diagnose/locate.h"

namespace twinrun {

/// For a conversion whose nodes cannot be seen: converts the model's layers one by one, and goes down into the first
/// that fails on its own. Empty if the candidate offers no parts.
std::vector<Cause> locate_by_module_calls(const Failure& failure);

}  // namespace twinrun
