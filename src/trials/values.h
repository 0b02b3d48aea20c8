#pragma once

#include <span>

#include "base/random.h"
#include "trials/generate_kernel.h"
#include "trials/profile.h"

namespace twinrun {

/// A tensor with the dtype and device of `like`, inside the input's domain. Its elements are split evenly among the
/// patterns, in row-major order.
Tensor generate_values(const InputProfile& input, const Tensor& like, const Shape& shape,
                       std::span<const ValuePattern> patterns, Random random);

/// The same with values like the example's.
inline Tensor generate_values(const InputProfile& input, const Tensor& like, const Shape& shape, Random random) {
  return generate_values(input, like, shape, std::array{ValuePattern{}}, random);
}

/// The greatest index that is known to be valid.
double get_top_index(const InputProfile& input);

}  // namespace twinrun
