#pragma once

#include <cstring>

#include "twinrun/tensor.h"

// Access to runs of elements, for any dtype and alignment.
namespace twinrun {

template <class T>
T load(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

/// Reads `count` adjacent real elements from host memory. A 64-bit integer is rounded.
template <class Wide>
void decode(DType dtype, const std::byte* source, std::size_t count, Wide* destination);
template <class Wide>
void encode(DType dtype, const Wide* source, std::size_t count, std::byte* destination);

/// Packs `count` elements of `size` bytes that lie `stride` bytes apart.
void gather(const std::byte* source, std::int64_t stride, std::size_t size, std::int64_t count, std::byte* destination);

/// The element of a real tensor at a row-major index. On a CUDA device each call synchronizes, so prefer
/// get_elements().
double element_at(const Tensor& tensor, std::int64_t index);
/// The elements of a real tensor at row-major indices.
std::vector<double> get_elements(const Tensor& tensor, std::span<const std::int64_t> indices);

}  // namespace twinrun
