#pragma once

#include <array>
#include <functional>
#include <span>
#include <utility>

#include "tensor/device_operations.h"
#include "tensor/iteration_kernel.h"
#include "twinrun/tensor.h"

// Runs an element kernel (see kernel.h) over the real views of tensors of one size, on the device that holds them.

namespace twinrun {

/// Gets `count` elements of each input from index `start` on, room for as many results, and its thread's totals.
template <class Real>
using BlockFunction =
    std::function<void(Index start, Index count, const Real* const* inputs, Real* results, Totals& totals)>;

/// Calls `process` on blocks of host tensors, from several threads, and stores the results in `output` if it is not
/// null. Returns the threads' totals, combined in a fixed order.
template <class Real>
Totals for_each_block(std::span<const Tensor> inputs, const Tensor* output, const BlockFunction<Real>& process);

/// A new row-major tensor on `device`. Floats round to nearest and integers saturate, as in from_doubles().
template <class Kernel, class... Tensors>
Tensor map_elements(const Kernel& kernel, DType dtype, const Shape& shape, Device device, const Tensors&... inputs) {
  static_assert(sizeof...(inputs) < IterationSpace::max_operand_count);
  using Real = Kernel::Real;
  const std::array<Tensor, sizeof...(inputs)> sources{inputs.to(device)...};
  Tensor output(dtype, shape, device);
  if (!device.is_cpu()) {
    map_on_device(ErasedKernel(kernel), sources, output);
    return output;
  }
  for_each_block<Real>(sources, &output,
                       [&](Index start, Index count, const Real* const* blocks, Real* results, Totals&) {
                         [&]<std::size_t... K>(const Kernel local, std::index_sequence<K...>) {
                           for (Index k = 0; k < count; ++k) results[k] = local(start + k, blocks[K][k]...);
                         }(kernel, std::index_sequence_for<Tensors...>());
                       });
  return output;
}

/// Runs on the device of `first`.
template <class Kernel, class... Tensors>
Totals reduce_elements(const Kernel& kernel, const Tensor& first, const Tensors&... others) {
  static_assert(sizeof...(others) < IterationSpace::max_operand_count);
  using Real = Kernel::Real;
  const std::array sources{first, others.to(first.device())...};
  if (!first.device().is_cpu()) return reduce_on_device(ErasedKernel(kernel), sources);
  return for_each_block<Real>(sources, nullptr,
                              [&](Index start, Index count, const Real* const* blocks, Real*, Totals& whole) {
                                Totals part;
                                [&]<std::size_t... K>(const Kernel local, std::index_sequence<K...>) {
                                  for (Index k = 0; k < count; ++k) local(part, start + k, blocks[K][k]...);
                                }(kernel, std::make_index_sequence<1 + sizeof...(others)>());
                                add_totals(whole, part);
                              });
}

}  // namespace twinrun
