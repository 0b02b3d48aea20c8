#include "compare/layouts.h"

#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "tensor/elements.h"

namespace twinrun {
namespace {

std::int64_t get_sample_index(const Tensor& real, std::size_t k) { return Random(k).below(real.size()); }

}  // namespace

std::vector<AxisOrder> other_orders(const Shape& shape) {
  AxisOrder axes(shape.size() <= 5 ? shape.size() : 0);
  std::iota(axes.begin(), axes.end(), 0);
  const auto wide_axes = [&] {
    AxisOrder wide;
    std::ranges::copy_if(axes, std::back_inserter(wide), [&](std::size_t axis) { return shape[axis] > 1; });
    return wide;
  };
  std::vector<AxisOrder> orders;
  std::vector<AxisOrder> seen{wide_axes()};
  while (std::ranges::next_permutation(axes).found) {
    if (std::ranges::count(seen, wide_axes()) > 0) continue;
    seen.push_back(wide_axes());
    orders.push_back(axes);
  }
  return orders;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

double sampled(const Tensor& real, std::size_t k) {
  return real.size() == 0 ? 0 : element_at(real, get_sample_index(real, k));
}

Sample sample_of(const Tensor& real) {
  Sample sample{};
  if (real.size() == 0) return sample;
  std::array<std::int64_t, sample.size()> indices{};
  for (std::size_t k = 0; k < indices.size(); ++k) indices[k] = get_sample_index(real, k);
  std::ranges::copy(get_elements(real, indices), sample.begin());
  return sample;
}

}  // namespace twinrun
