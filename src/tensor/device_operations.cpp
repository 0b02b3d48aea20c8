#include "tensor/device_operations.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/text.h"
#include "cuda/memory.h"
#include "tensor/basic_kernel.h"
#include "tensor/iteration.h"

namespace twinrun {
namespace {

constexpr const char* kernels_header = "tensor/elementwise.cuh";

/// Plans a row-major loop over the real views of tensors of one size. The shape is that of the first tensor that is not
/// contiguous, as the contiguous ones take any shape without a copy. `operands` keeps any copies alive.
IterationPlan plan_real_views(std::vector<Tensor>& operands) {
  for (Tensor& operand : operands) operand = operand.as_real();
  const auto strided = std::ranges::find_if_not(operands, &Tensor::is_contiguous);
  const Shape shape = (strided == operands.end() ? operands.front() : *strided).shape();
  for (Tensor& operand : operands) operand = operand.reshaped(shape);
  return plan_iteration(operands);
}

/// A view of each element as unsigned integers of at most `max_word_size` bytes, along a new last axis.
Tensor view_as_words(const Tensor& tensor, std::size_t max_word_size) {
  const std::size_t word_size = std::min(item_size(tensor.dtype()), max_word_size);
  const DType dtype =
      std::array{DType::uint8, DType::uint16, DType::uint32, DType::uint64}[std::countr_zero(word_size)];
  Shape shape = tensor.shape();
  Shape strides = tensor.strides();
  if (word_size < item_size(tensor.dtype())) {
    shape.push_back(item_size(tensor.dtype()) / word_size);
    strides.push_back(word_size);
  }
  return {dtype, std::move(shape), std::move(strides), tensor.data(), nullptr, tensor.device()};
}

}  // namespace

void map_on_device(const ErasedKernel& kernel, std::span<const Tensor> inputs, const Tensor& output) {
  std::vector<Tensor> operands{output};
  operands.append_range(inputs);
  const IterationPlan plan = plan_real_views(operands);
  cuda::launch_kernel(plan.make_launch(output.device(), {kernels_header, kernel.header}, "map_elements", kernel.name),
                      {&plan.space, kernel.object});
}

Totals reduce_on_device(const ErasedKernel& kernel, std::span<const Tensor> inputs) {
  std::vector<Tensor> operands(inputs.begin(), inputs.end());
  const IterationPlan plan = plan_real_views(operands);
  Totals totals;
  cuda::run_reduction(
      plan.make_launch(inputs.front().device(), {kernels_header, kernel.header}, "reduce_elements", kernel.name),
      {&plan.space, kernel.object}, sizeof(Totals),
      [&](const void* part) { add_totals(totals, *static_cast<const Totals*>(part)); });
  return totals;
}

void copy_on_device(const Tensor& destination, const Tensor& source) {
  if (destination.is_contiguous() && source.is_contiguous())
    return cuda::copy_on_device(source.device().index, destination.data(), source.data(), source.byte_size());
  // Dtypes of one size share a kernel.
  const std::array operands{view_as_words(destination, 8), view_as_words(source, 8)};
  const IterationPlan plan = plan_iteration(operands, get_memory_order(operands[0]));
  cuda::launch_kernel(plan.make_launch(source.device(), {kernels_header}, "copy_elements"), {&plan.space});
}

bool are_identical_on_device(const Tensor& first, const Tensor& second) {
  // A double holds any 32-bit word exactly.
  const std::array words{view_as_words(first, 4), view_as_words(second, 4)};
  const InequalityKernel kernel;
  return reduce_on_device(ErasedKernel(kernel), words).maxima[0] == 0;
}

std::vector<double> gather_on_device(const Tensor& tensor, std::span<const std::int64_t> indices) {
  const Index count = std::ssize(indices);
  const Tensor device_indices = Tensor(DType::int64, {count}, {}, indices.data(), nullptr).to(tensor.device());
  const Tensor results(DType::float64, {count}, tensor.device());
  const IterationPlan plan = plan_iteration({&tensor, 1});
  const std::array addresses{std::bit_cast<std::uintptr_t>(device_indices.data()),
                             std::bit_cast<std::uintptr_t>(results.data())};
  cuda::launch_kernel({tensor.device().index,
                       {{kernels_header}, text("twinrun::gather_elements<{}>", plan.operand_types.front())},
                       (count + threads_per_block - 1) / threads_per_block,
                       threads_per_block},
                      {&plan.space, &addresses[0], &count, &addresses[1]});
  return to_doubles(results);
}

}  // namespace twinrun
