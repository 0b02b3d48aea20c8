#include "tensor/elements.h"

#include <algorithm>
#include <array>

#include "cuda/memory.h"
#include "tensor/basic_kernel.h"
#include "tensor/elementwise.h"
#include "tensor/storage.h"

namespace twinrun {
namespace {

template <std::size_t Size>
void gather_sized(const std::byte* source, std::int64_t stride, std::int64_t count, std::byte* destination) {
  std::int64_t k = 0;
  if constexpr (Size == 4) {
    // Every other float, as in `x[..., ::2]` or a complex tensor's real part. A load reads the gap after its last one.
    using Words = std::uint32_t __attribute__((vector_size(16)));
    for (; stride == 8 && k + 4 < count; k += 4) {
      __builtin_prefetch(source + (k * 8) + 2048);
      const Words words =
          __builtin_shufflevector(load<Words>(source + (k * 8)), load<Words>(source + (k * 8) + 16), 0, 2, 4, 6);
      std::memcpy(destination + (k * 4), &words, sizeof words);
    }
  }
  for (; k < count; ++k) std::memcpy(destination + (k * Size), source + (k * stride), Size);
}

}  // namespace

template <class Wide>
void decode(DType dtype, const std::byte* source, std::size_t count, Wide* destination) {
  visit_storage(dtype, [=]<class Stored>(Stored) {
    for (std::size_t k = 0; k < count; ++k)
      destination[k] = decode_element<Wide>(load<Stored>(source + (k * sizeof(Stored))));
  });
}
template void decode(DType, const std::byte*, std::size_t, float*);
template void decode(DType, const std::byte*, std::size_t, double*);

template <class Wide>
void encode(DType dtype, const Wide* source, std::size_t count, std::byte* destination) {
  visit_storage(dtype, [=]<class Stored>(Stored) {
    for (std::size_t k = 0; k < count; ++k) {
      const auto stored = encode_element<Stored>(source[k]);
      std::memcpy(destination + (k * sizeof stored), &stored, sizeof stored);
    }
  });
}

template void encode(DType, const float*, std::size_t, std::byte*);
template void encode(DType, const double*, std::size_t, std::byte*);

void gather(const std::byte* source, std::int64_t stride, std::size_t size, std::int64_t count,
            std::byte* destination) {
  if (stride == static_cast<std::int64_t>(size)) {
    std::memcpy(destination, source, count * size);
    return;
  }
  switch (size) {
    case 1:
      return gather_sized<1>(source, stride, count, destination);
    case 2:
      return gather_sized<2>(source, stride, count, destination);
    case 4:
      return gather_sized<4>(source, stride, count, destination);
    case 8:
      return gather_sized<8>(source, stride, count, destination);
    default:
      return gather_sized<16>(source, stride, count, destination);
  }
}

double element_at(const Tensor& tensor, std::int64_t index) {
  const std::byte* source = tensor.data();
  for (std::size_t axis = tensor.rank(); axis-- > 0; index /= tensor.shape()[axis]) {
    source += index % tensor.shape()[axis] * tensor.strides()[axis];
  }
  std::array<std::byte, 16> host_copy{};
  if (!tensor.device().is_cpu()) {
    cuda::copy_to_host(tensor.device().index, host_copy.data(), source, item_size(tensor.dtype()));
    source = host_copy.data();
  }
  double value = 0;
  decode(tensor.dtype(), source, 1, &value);
  return value;
}

std::vector<double> get_elements(const Tensor& tensor, std::span<const std::int64_t> indices) {
  if (!tensor.device().is_cpu()) return gather_on_device(tensor, indices);
  std::vector<double> values(indices.size());
  std::ranges::transform(indices, values.begin(), [&](std::int64_t index) { return element_at(tensor, index); });
  return values;
}

std::vector<double> to_doubles(const Tensor& tensor) {
  const Tensor real = tensor.to({}).contiguous().as_real();
  std::vector<double> values(real.size());
  decode(real.dtype(), real.data(), values.size(), values.data());
  return values;
}

Tensor from_doubles(DType dtype, Shape shape, std::span<const double> values) {
  Tensor result(dtype, std::move(shape));
  encode(real_part(dtype), values.data(), std::min<std::size_t>(values.size(), result.as_real().size()), result.data());
  return result;
}

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor source = tensor;
  const bool adds_parts = is_complex(dtype) && !is_complex(tensor.dtype());
  if (adds_parts) {
    Shape shape = tensor.shape();
    Shape strides = tensor.strides();
    shape.push_back(2);
    strides.push_back(0);
    source = tensor.as_strided(std::move(shape), std::move(strides));
  } else if (!is_complex(dtype)) {
    source = tensor.as_real().as_strided(tensor.shape(), tensor.strides());
  }
  return map_elements(CastKernel{adds_parts}, dtype, tensor.shape(), tensor.device(), source);
}

}  // namespace twinrun
