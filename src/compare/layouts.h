#pragma once

#include <array>

#include "twinrun/tensor.h"

// Recognising one tensor in another order of its axes.

namespace twinrun {

using AxisOrder = std::vector<std::size_t>;

/// Each order of the axes that moves the elements in another way, for ranks at which there are few.
std::vector<AxisOrder> other_orders(const Shape& shape);

Shape without_ones(Shape shape);

/// A few elements, at row-major positions that depend only on the tensor's size.
using Sample = std::array<double, 12>;
double sampled(const Tensor& real, std::size_t k);
Sample sample_of(const Tensor& real);

}  // namespace twinrun
