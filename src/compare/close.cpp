#include "compare/close.h"

#include "compare/complex_nan_kernel.h"
#include "tensor/elementwise.h"

namespace twinrun {
namespace {

Value spread_complex_nans(const Value& tree) {
  if (const auto* list = tree.get_if<Value::List>()) {
    Value::List items;
    for (const Value& item : *list) items.push_back(spread_complex_nans(item));
    return items;
  }
  if (const auto* map = tree.get_if<Value::Map>()) {
    Value::Map result{{}, map->is_tuple};
    for (const auto& [key, item] : map->entries) result.entries.emplace_back(key, spread_complex_nans(item));
    return result;
  }
  const auto* tensor = tree.get_if<Tensor>();
  if (tensor == nullptr || !is_complex(tensor->dtype())) return tree;
  const Tensor parts = tensor->as_real();
  const auto part_size = static_cast<std::int64_t>(item_size(parts.dtype()));
  Shape swapped_strides = tensor->strides();
  swapped_strides.push_back(-part_size);
  const Tensor swapped_parts = parts.as_strided(parts.shape(), swapped_strides, part_size);
  return map_elements(ComplexNanKernel{}, tensor->dtype(), tensor->shape(), tensor->device(), parts, swapped_parts);
}

}  // namespace

Comparison compare_like_pytorch(const Value& actual, const Value& expected, const CompareOptions& options) {
  Comparison comparison = compare(actual, expected, options);
  if (!options.equal_nan || comparison.total.nonfinite_mismatches == 0) return comparison;
  return compare(spread_complex_nans(actual), spread_complex_nans(expected), options);
}

}  // namespace twinrun
