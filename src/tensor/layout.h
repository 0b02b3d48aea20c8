#pragma once

#include "twinrun/tensor.h"

namespace twinrun {

/// A copy with these strides, in bytes, that starts `byte_offset` into its storage. No stride may be negative.
Tensor copy_with_strides(const Tensor& tensor, const Shape& strides, std::int64_t byte_offset = 0);

/// `tensor` with the strides of `like`, if the two have one shape and no elements of `like` share memory.
Tensor match_layout(const Tensor& tensor, const Tensor& like);

}  // namespace twinrun
