#pragma once

#include <span>

#include "tensor/kernel.h"
#include "twinrun/tensor.h"

// The CUDA implementations of the operations on tensors. All the tensors of one call are on one CUDA device.

namespace twinrun {

/// An element kernel (see kernel.h) without its type.
struct ErasedKernel {
  template <class Kernel>
  explicit ErasedKernel(const Kernel& kernel) : header(Kernel::header), name(Kernel::name), object(&kernel) {}

  const char* header;
  const char* name;
  const void* object;
};

void map_on_device(const ErasedKernel& kernel, std::span<const Tensor> inputs, const Tensor& output);
Totals reduce_on_device(const ErasedKernel& kernel, std::span<const Tensor> inputs);

/// The two have one dtype and shape, and any strides.
void copy_on_device(const Tensor& destination, const Tensor& source);
/// Whether two tensors of one dtype and shape hold the same bits.
bool are_identical_on_device(const Tensor& first, const Tensor& second);
/// The elements of a real tensor at row-major indices.
std::vector<double> gather_on_device(const Tensor& tensor, std::span<const std::int64_t> indices);

}  // namespace twinrun
