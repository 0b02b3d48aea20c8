#pragma once

#include <functional>

#include "trials/shapes.h"
#include "twinrun/runner.h"

namespace twinrun {

/// Gives `specs` a dynamic axis wherever the reference accepts another size. Axes that it accepts only at one size get
/// one name. `accepts` runs the reference.
void infer_dynamic_axes(std::vector<InputSpec>& specs, const Inputs& example, const Profile& profile,
                        const std::function<bool(const Inputs&)>& accepts);

}  // namespace twinrun
