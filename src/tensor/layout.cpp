#include "tensor/layout.h"

#include <algorithm>
#include <numeric>

namespace twinrun {

Tensor copy_with_strides(const Tensor& tensor, const Shape& strides, std::int64_t byte_offset) {
  if (tensor.size() == 0) return tensor;
  const auto size = static_cast<std::int64_t>(item_size(tensor.dtype()));
  std::int64_t extent = byte_offset + size;
  for (std::size_t axis = 0; axis < tensor.rank(); ++axis) extent += (tensor.shape()[axis] - 1) * strides[axis];
  const Tensor view =
      Tensor(tensor.dtype(), {extent / size}, tensor.device()).as_strided(tensor.shape(), strides, byte_offset);
  view.copy_from(tensor);
  return view;
}

Tensor match_layout(const Tensor& tensor, const Tensor& like) {
  if (like.is_contiguous() || tensor.shape() != like.shape() || tensor.dtype() != like.dtype()) return tensor;
  std::vector<std::size_t> axes(like.rank());
  std::ranges::iota(axes, 0);
  std::ranges::sort(axes, {}, [&](std::size_t axis) { return like.strides()[axis]; });
  auto extent = static_cast<std::int64_t>(item_size(like.dtype()));
  for (const std::size_t axis : axes) {
    if (like.shape()[axis] == 1) continue;
    if (like.strides()[axis] < extent) return tensor;
    extent += (like.shape()[axis] - 1) * like.strides()[axis];
  }
  return copy_with_strides(tensor, like.strides());
}

}  // namespace twinrun
