#pragma once

#include "diagnose/locate.h"

namespace twinrun {

/// Says so if a capture took two inputs for one, as it does when the example gives one tensor twice. Otherwise empty.
std::string tied_inputs(const Failure& failure);

}  // namespace twinrun
