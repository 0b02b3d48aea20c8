#include "trials/values.h"

#include <algorithm>
#include <cmath>

#include "tensor/elementwise.h"
#include "tensor/layout.h"

namespace twinrun {
namespace {

using Role = InputProfile::Role;

void set_distribution(GenerateKernel& kernel, const InputProfile& input, std::int64_t count) {
  const auto set = [&](GenerateKernel::Base base, double first, double second) {
    std::tie(kernel.base, kernel.first, kernel.second) = std::tuple(base, first, second);
  };
  if (input.role == Role::mask) return set(GenerateKernel::mask, 0, 0);
  const bool is_whole = input.role != Role::feature;
  if (input.range && is_whole)
    return set(GenerateKernel::integer_range, std::ceil(input.range->low), std::floor(input.range->high));
  if (input.range) return set(GenerateKernel::real_range, input.range->low, input.range->high);
  if (is_whole) {
    const bool from_zero = input.role == Role::index && (input.table_size > 0 || input.low == input.high);
    return set(GenerateKernel::integer_range, from_zero ? 0 : input.low,
               input.role == Role::integer ? std::max(input.high, input.low + 3) : get_top_index(input));
  }
  if (input.low >= 0 && input.deviation > 0 && count > 1) return set(GenerateKernel::real_range, input.low, input.high);
  if (input.deviation > 0) return set(GenerateKernel::normal, input.mean, input.deviation);
  if (input.mean != 0) return set(GenerateKernel::real_range, 0.25 * input.mean, 1.75 * input.mean);
  return input.valid && input.valid->low >= 0 ? set(GenerateKernel::real_range, 0.1, 0.9)
                                              : set(GenerateKernel::normal, 0, 1);
}

Tensor order_corners(const Tensor& boxes) {
  std::vector<double> values = to_doubles(boxes);
  for (std::size_t k = 0; k + 4 <= values.size(); k += 4) {
    for (const std::size_t axis : {k, k + 1})
      std::tie(values[axis], values[axis + 2]) = std::minmax({values[axis], values[axis + 2]});
  }
  return from_doubles(boxes.dtype(), boxes.shape(), values).to(boxes.device());
}

}  // namespace

double get_top_index(const InputProfile& input) {
  return input.table_size > 0 ? static_cast<double>(input.table_size - 1) : input.high;
}

Tensor generate_values(const InputProfile& input, const Tensor& like, const Shape& shape,
                       std::span<const ValuePattern> patterns, Random random) {
  const DType dtype = like.dtype();
  const std::int64_t count = element_count(shape);
  if (count == 0) return {dtype, shape, like.device()};
  const std::optional<Range> domain = input.range ? input.range : input.valid;
  GenerateKernel kernel{.seed = random.bits(),
                        .row_length = shape.empty() ? 1 : shape.back(),
                        .row_count = shape.size() < 2 ? 1 : shape[shape.size() - 2],
                        .kept = input.kept,
                        .left_out = input.left_out,
                        .clamps = domain.has_value(),
                        .low = domain ? domain->low : 0,
                        .high = domain ? domain->high : 0,
                        .ignored = input.range ? NAN : input.ignored.value_or(NAN),
                        .pattern = patterns.front()};
  set_distribution(kernel, input, count);
  Tensor values =
      patterns.size() == 1 ? map_elements(kernel, dtype, shape, like.device()) : Tensor(dtype, shape, like.device());
  for (std::int64_t k = 0, parts = std::ssize(patterns); parts > 1 && k < parts; ++k) {
    const std::int64_t start = count * k / parts;
    const Shape part{(count * (k + 1) / parts) - start};
    if (part[0] == 0) continue;
    kernel.offset = start * (is_complex(dtype) ? 2 : 1);
    kernel.pattern = patterns[k];
    if (kernel.pattern.forced_index >= 0) kernel.pattern.forced_index = kernel.offset + (part[0] / 2);
    values.as_strided(part, {}, start * static_cast<std::int64_t>(item_size(dtype)))
        .copy_from(map_elements(kernel, dtype, part, like.device()));
  }
  if (input.role == Role::feature && input.has_mask && like.shape() == shape && like.data() != nullptr)
    values = map_elements(KeepMaskKernel{input.low, input.high}, dtype, shape, like.device(), values, like);
  return match_layout(input.holds_boxes ? order_corners(values) : values, like);
}

}  // namespace twinrun
