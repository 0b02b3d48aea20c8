#pragma once

#include "twinrun/report.h"

namespace twinrun {

/// For two tensors of one shape. Of more than about 260,000 elements it takes an even sample, and the worst in `found`.
ErrorMap error_map(const Tensor& actual, const Tensor& expected, const Statistics& found);

}  // namespace twinrun
