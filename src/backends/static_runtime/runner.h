#pragma once

#include "backends/static_runtime/requests.h"
#include "runtime/environment.h"
#include "runtime/origin.h"

namespace twinrun {

/// The worker of the libtorch plugin. Its first call throws Unavailable if the plugin was not built.
ServicePtr libtorch_worker(const Environment& environment);

/// PyTorch's Static Runtime, with each valid combination of its options as a variant. Throws ModelError if it rejects
/// the model.
ExecutablePtr open_static_runtime(ServicePtr service, StaticModel model, Origin origin, double timeout);

}  // namespace twinrun
