#pragma once

#include <string>

#include "twinrun/tensor.h"

namespace twinrun {

/// Where the elements that are off by more than `tolerance` lie, as in "the last 5 columns of each row are wrong".
/// Empty if they follow no such pattern.
std::string describe_error_pattern(const Tensor& actual, const Tensor& expected, double tolerance);

}  // namespace twinrun
