#pragma once

#include "signature/generation.h"

namespace twinrun {

/// The first position at which a generation trial's logits are off by over `threshold`, and the call that took it.
/// Empty if there is none.
std::string describe_first_position(const GenerationInputs& trial, const Tensor& actual, const Tensor& expected,
                                    double threshold);

}  // namespace twinrun
