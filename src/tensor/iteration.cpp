#include "tensor/iteration.h"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "base/text.h"
#include "tensor/storage.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// The widest load of a thread, and the most that it takes from one operand for one vector.
constexpr Index load_bytes = 16, max_vector_bytes = 32;

/// The C++ type that stores `dtype`, as source text.
std::string get_storage_name(DType dtype) {
  const std::string& part = *visit_storage(dtype, []<class Stored>(Stored) {
    static const std::string name = [] {
      const std::unique_ptr<char, void (*)(void*)> demangled(
          abi::__cxa_demangle(typeid(Stored).name(), nullptr, nullptr, nullptr), std::free);
      return std::string(demangled.get());
    }();
    return &name;
  });
  return is_complex(dtype) ? "twinrun::Complex<" + part + ">" : part;
}

/// Drops the axes of size 1, and merges each axis into the one before it where every operand allows.
IterationSpace make_space(std::span<const Tensor> operands, std::span<const std::size_t> axis_order, bool has_index) {
  const Shape& shape = operands.front().shape();
  IterationSpace space{.element_count = operands.front().size()};
  for (std::size_t k = 0; k < operands.size(); ++k) space.data[k] = reinterpret_cast<char*>(operands[k].data());
  for (std::size_t level = 0; level < shape.size(); ++level) {
    const std::size_t axis = axis_order.empty() ? shape.size() - 1 - level : axis_order[level];
    if (shape[axis] <= 1) continue;
    IterationSpace::Axis next{.size = shape[axis]};
    for (std::size_t k = 0; k < operands.size(); ++k) next.strides[k] = operands[k].strides()[axis];
    if (has_index)
      next.strides[operands.size()] = std::reduce(shape.begin() + axis + 1, shape.end(), Index{1}, std::multiplies());
    IterationSpace::Axis& inner = space.axes[std::max(space.rank - 1, 0)];
    const auto is_continued = [&](Index inner_stride, Index stride) { return inner_stride * inner.size == stride; };
    if (space.rank > 0 && std::ranges::equal(inner.strides, next.strides, is_continued)) {
      inner.size *= next.size;
    } else if (space.rank < IterationSpace::max_rank) {
      space.axes[space.rank++] = next;
    } else {
      throw UsageError(text("{} has over {} axes that cannot be merged", describe(operands.front()), space.rank));
    }
  }
  if (space.rank == 0) {
    space.axes[space.rank++].size = 1;
    for (std::size_t k = 0; k < operands.size(); ++k) space.axes[0].strides[k] = item_size(operands[k].dtype());
  }
  return space;
}

/// Whether an operand's address is a multiple of `alignment` at every step of the axes from `first_axis` on.
bool is_aligned(const IterationSpace& space, std::size_t operand, int first_axis, Index alignment) {
  auto bits = reinterpret_cast<std::intptr_t>(space.data[operand]);
  for (int axis = first_axis; axis < space.rank; ++axis) bits |= space.axes[axis].strides[operand];
  return bits % alignment == 0;
}

int select_vector_width(const IterationSpace& space, std::span<const Tensor> operands) {
  Index smallest = load_bytes, largest = 1;
  for (const Tensor& operand : operands) {
    smallest = std::min<Index>(smallest, item_size(operand.dtype()));
    largest = std::max<Index>(largest, item_size(operand.dtype()));
  }
  const Index width = std::min(load_bytes / smallest, max_vector_bytes / largest);
  if (space.rank > 1 && space.axes[0].size % width != 0) return 1;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const auto size = static_cast<Index>(item_size(operands[k].dtype()));
    if (space.axes[0].strides[k] != size || !is_aligned(space, k, 1, std::min(size * width, load_bytes))) return 1;
  }
  return static_cast<int>(width);
}

}  // namespace

cuda::Launch IterationPlan::make_launch(Device device, std::vector<const char*> headers, std::string_view function_name,
                                        std::string_view leading_arguments) const {
  const Index tile_size = Index{threads_per_block} * vector_width * unroll_count;
  std::string expression = text("twinrun::{}<{}{}{}, {}, {}>", function_name, leading_arguments,
                                leading_arguments.empty() ? "" : ", ", vector_width, unroll_count, join(operand_types));
  return {device.index,
          {std::move(headers), std::move(expression)},
          (space.element_count + tile_size - 1) / tile_size,
          threads_per_block};
}

IterationPlan plan_iteration(std::span<const Tensor> operands, std::span<const std::size_t> axis_order,
                             bool has_index) {
  IterationPlan plan{.space = make_space(operands, axis_order, has_index)};
  plan.vector_width = select_vector_width(plan.space, operands);
  plan.unroll_count = plan.vector_width == 1 ? 4 : 2;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const DType dtype = operands[k].dtype();
    plan.operand_types.push_back(text("twinrun::Operand<{}, {}, {}>", k, get_storage_name(dtype),
                                      is_aligned(plan.space, k, 0, item_size(dtype))));
  }
  return plan;
}

std::vector<std::size_t> get_memory_order(const Tensor& tensor) {
  std::vector<std::size_t> order(tensor.rank());
  std::ranges::iota(order, 0);
  // A broadcast axis goes last: as the innermost loop it would stride through the other operands.
  std::ranges::sort(order, {}, [&](std::size_t axis) {
    return std::tuple(tensor.strides()[axis] == 0, std::abs(tensor.strides()[axis]), ~axis);
  });
  return order;
}

}  // namespace twinrun
