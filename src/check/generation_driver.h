#pragma once

#include "twinrun/runner.h"

namespace twinrun {

/// Runs generation trials on a model that takes one step: an ONNX or OpenVINO model with `input_ids`, and with past and
/// present tensors or with no cache. Throws Unavailable if it has another input.
ExecutablePtr create_generation_driver(ExecutablePtr step);

}  // namespace twinrun
