#pragma once

#include "runtime/service.h"

namespace twinrun {

/// OpenVINO through its C API, loaded from `library` on the first call. It belongs in a worker.
///
///     about {device}                                        the version and the library's path
///     open {id, path or bytes and weights, device, type}    a model, compiled to compute in a type such as "f32"
///     run {id, inputs}                                      a map of inputs, to a list of tensors
///     release {id}
ServicePtr make_openvino_service(std::string library);

}  // namespace twinrun
