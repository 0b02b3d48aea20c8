#pragma once

#include "check/request.h"

namespace twinrun {

/// Says how the request's samples differ from those that its reference, a recording, was made from. Empty if they
/// agree within rounding, as random numbers from one seed do across processors, or if the request has none.
std::string describe_changed_samples(const Request& request);

}  // namespace twinrun
