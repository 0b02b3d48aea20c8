#pragma once

#include "runtime/service.h"

namespace twinrun {

/// ONNX Runtime's CPU provider through its C API, loaded from `library` on the first call. It belongs in a worker.
///
///     about                                                  the version and the library's path
///     open {id, path or bytes, directory, optimise, disabled}   a session; with `list_passes`, the passes that ran
///     run {id, inputs, outputs}                              a map of inputs and a list of names, to a list of values
///     run_node {bytes, directory, is_shared, inputs, outputs}   the same, unoptimized; equal bytes may share a session
///     release {id}
ServicePtr make_ort_service(std::string library);

}  // namespace twinrun
