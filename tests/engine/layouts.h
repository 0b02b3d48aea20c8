#pragma once

#include <array>
#include <numeric>

#include "base/random.h"
#include "twinrun/tensor.h"

namespace twinrun {

inline constexpr auto all_dtypes = [] {
  std::array<DType, static_cast<std::size_t>(DType::complex128) + 1> dtypes{};
  for (std::size_t k = 0; k < dtypes.size(); ++k) dtypes[k] = static_cast<DType>(k);
  return dtypes;
}();

/// Up to three axes. Half of the sizes are multiples of 16, which allow vector loads.
inline Shape make_random_shape(Random& random) {
  Shape shape(random.below(4));
  for (std::int64_t& size : shape) size = random.chance(0.5) ? 1 + random.below(39) : 16 * (1 + random.below(2));
  return shape;
}

/// The same elements on `device`: row-major, or with permuted axes, gaps, reversed axes or an odd address.
inline Tensor copy_to_random_layout(const Tensor& tensor, Random& random, Device device) {
  const bool is_plain = random.chance(0.4);
  const auto is_chosen = [&](double probability) { return !is_plain && random.chance(probability); };
  std::vector<std::size_t> order(tensor.rank());
  std::ranges::iota(order, 0);
  for (std::size_t k = is_chosen(0.6) ? order.size() : 0; k > 1; --k)
    std::swap(order[k - 1], order[random.below(static_cast<std::int64_t>(k))]);
  Shape strides(tensor.rank());
  auto extent = static_cast<std::int64_t>(item_size(tensor.dtype()));
  std::int64_t offset = is_chosen(0.3) ? 1 : 0;
  for (std::size_t k = order.size(); k-- > 0;) {
    const std::size_t axis = order[k];
    strides[axis] = extent * (is_chosen(0.3) ? 2 : 1);
    extent = strides[axis] * tensor.shape()[axis];
    if (!is_chosen(0.15)) continue;
    offset += extent - strides[axis];
    strides[axis] = -strides[axis];
  }
  const auto storage = std::make_shared<Tensor>(DType::uint8, Shape{extent + 1}, device);
  const Tensor view(tensor.dtype(), tensor.shape(), strides, storage->data() + offset, storage, device);
  view.copy_from(tensor);
  return view;
}

}  // namespace twinrun
