#pragma once

#include "tensor/elementwise.cuh"

namespace twinrun {

/// The instantiation of map_elements or reduce_elements that fits Kernel's call operator.
template <class Kernel, class... Inputs>
constexpr auto select_instantiation() {
  using Real = typename Kernel::Real;
  constexpr int input_count = sizeof...(Inputs);
  static_assert(input_count < IterationSpace::max_operand_count, "no call operator fits tensor/kernel.h");
  if constexpr (requires(const Kernel kernel) { kernel(Index{}, Real(Inputs::slot)...); }) {
    return &map_elements<Kernel, 8, 2, Operand<0, BFloat16, true>, Inputs...>;
  } else if constexpr (requires(const Kernel kernel, Totals totals) {
                         kernel(totals, Index{}, Real(Inputs::slot)...);
                       }) {
    return &reduce_elements<Kernel, 8, 2, Inputs...>;
  } else {
    return select_instantiation<Kernel, Inputs..., Operand<input_count + 1, BFloat16, true>>();
  }
}

/// Compiling this compiles Kernel for a device, whatever its number of inputs.
template <class Kernel>
__global__ void instantiate_kernel(void** result) {
  *result = reinterpret_cast<void*>(select_instantiation<Kernel>());
}

}  // namespace twinrun
