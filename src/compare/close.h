#pragma once

#include "twinrun/compare.h"

namespace twinrun {

/// compare() with the rule of torch.testing.assert_close for `equal_nan`: a complex number with NaN in either part is
/// NaN as a whole, so its other part is not compared.
Comparison compare_like_pytorch(const Value& actual, const Value& expected, const CompareOptions& options);

}  // namespace twinrun
