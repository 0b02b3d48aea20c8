#pragma once

#include <span>

#include "cuda/launch.h"
#include "tensor/iteration_kernel.h"
#include "twinrun/tensor.h"

// Plans how a CUDA kernel iterates over tensors. tensor/tile.cuh is the device's side.

namespace twinrun {

struct IterationPlan {
  IterationSpace space;
  int vector_width;  ///< How many adjacent elements a thread loads at once.
  int unroll_count;  ///< How many vectors of each operand a thread loads before it uses one.
  std::vector<std::string> operand_types;

  /// Instantiates `function_name` with `leading_arguments`, vector_width, unroll_count and the operand types.
  cuda::Launch make_launch(Device device, std::vector<const char*> headers, std::string_view function_name,
                           std::string_view leading_arguments = {}) const;
};

/// The operands have one shape. With `axis_order`, innermost first, the loops follow that order; otherwise they are
/// row-major. With `has_index`, one more operand without data has each element's row-major index as its offset.
IterationPlan plan_iteration(std::span<const Tensor> operands, std::span<const std::size_t> axis_order = {},
                             bool has_index = false);

/// A tensor's axes from the smallest stride to the largest.
std::vector<std::size_t> get_memory_order(const Tensor& tensor);

}  // namespace twinrun
