#pragma once

#include "twinrun/compare.h"

namespace twinrun {

/// measure() for two tensors of one shape on one CUDA device. It does not set `count`.
Statistics measure_on_device(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);

}  // namespace twinrun
