#include "trials/shapes.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "signature/dimension.h"
#include "trials/partitions.h"
#include "trials/values.h"

namespace twinrun {
namespace {

using Role = InputProfile::Role;

std::map<std::string, std::int64_t> get_named_sizes(const AxisSet& set, const Sizes& sizes) {
  std::map<std::string, std::int64_t> named;
  for (std::size_t k = 0; k < set.axes.size(); ++k)
    named.emplace(set.axes[k].name, sizes.contains(k) ? sizes.at(k) : set.axes[k].size);
  named.erase("");
  return named;
}

/// Exporters write these where they know nothing of an axis, so two such axes need not be equal.
bool is_anonymous(const std::string& name) { return name.empty() || name == "?" || name == "None" || name == "-1"; }

void add_axis(AxisSet& set, const Axis& declared, DynamicAxis::Location location, const std::string& input,
              std::int64_t size, bool is_declared) {
  auto axis = std::ranges::find_if(
      set.axes, [&](const DynamicAxis& known) { return std::ranges::contains(known.locations, location); });
  const bool is_new = axis == set.axes.end();
  if (is_new) {
    const std::string name = is_anonymous(declared.name) ? "" : declared.name;
    const std::string label =
        name.empty() ? text("axis {} of \"{}\"", location.second, input) : text("axis \"{}\"", name);
    axis = std::ranges::find_if(set.axes,
                                [&](const DynamicAxis& other) { return other.label == label && other.size == size; });
    if (axis == set.axes.end()) axis = set.axes.insert(axis, {label, name, {}, size, -1, -1, is_declared});
    axis->locations.push_back(location);
  }
  // The first declaration of a range decides.
  if (axis->is_declared && !is_declared) return;
  if (axis->minimum < 0) axis->minimum = declared.minimum;
  if (axis->maximum < 0) axis->maximum = declared.maximum;
}

}  // namespace

AxisSet find_dynamic_axes(const std::vector<InputSpec>& user, const std::vector<std::vector<InputSpec>>& signatures,
                          const Profile& profile, const Inputs& example, const std::map<std::string, Shape>& pinned) {
  AxisSet set;
  for (std::size_t side = 0; side <= signatures.size(); ++side) {
    const std::vector<InputSpec>& specs = side == 0 ? user : signatures[side - 1];
    for (std::size_t k = 0; k < std::min(specs.size(), example.size()); ++k) {
      const std::vector<Axis> axes = specs[k].axes.value_or(std::vector<Axis>{});
      for (std::size_t axis = 0; axis < std::min(axes.size(), example[k].rank()); ++axis) {
        if (axes[axis].size < 0)
          add_axis(set, axes[axis], {k, axis}, profile[k].name, example[k].shape()[axis], side == 0);
      }
    }
  }
  std::erase_if(set.axes, [&](const DynamicAxis& axis) {
    return std::ranges::any_of(axis.locations,
                               [&](const auto& location) { return pinned.contains(profile[location.first].name); });
  });
  const std::map<std::string, std::int64_t> sizes = get_named_sizes(set, {});
  std::erase_if(set.axes, [&](const DynamicAxis& axis) {
    std::map<std::string, std::int64_t> others = sizes;
    others.erase(axis.name);
    if (evaluate_dimension(axis.name, others) != axis.size) return false;
    for (const DynamicAxis::Location& location : axis.locations) set.expressions.emplace_back(location, axis.name);
    return true;
  });
  return set;
}

std::optional<std::vector<Shape>> get_shapes(const Inputs& example, const AxisSet& set, const Sizes& sizes) {
  std::vector<Shape> shapes = example | std::views::transform(&Tensor::shape) | std::ranges::to<std::vector>();
  for (const auto& [index, size] : sizes) {
    for (const auto& [input, axis] : set.axes[index].locations) shapes[input][axis] = size;
  }
  for (const auto& [location, expression] : set.expressions) {
    const std::optional<std::int64_t> size = evaluate_dimension(expression, get_named_sizes(set, sizes));
    if (!size) return std::nullopt;
    shapes[location.first][location.second] = *size;
  }
  return shapes;
}

Tensor resize_input(const Tensor& example, const InputProfile& input, const Shape& shape, Random random) {
  if (shape == example.shape()) return example;
  if (input.role == Role::feature || example.size() == 0 || shape.size() != example.rank())
    return generate_values(input, example, shape, random);
  // Repeats the example along each axis, by doubling the part that is filled.
  Tensor result(example.dtype(), shape, example.device());
  if (result.size() == 0) return result;
  Shape filled = shape;
  std::ranges::transform(shape, example.shape(), filled.begin(), std::ranges::min);
  result.cropped(filled).copy_from(example.cropped(filled));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    while (filled[axis] < shape[axis]) {
      Shape part = filled;
      part[axis] = std::min(filled[axis], shape[axis] - filled[axis]);
      result.as_strided(part, result.strides(), filled[axis] * result.strides()[axis]).copy_from(result.cropped(part));
      filled[axis] += part[axis];
    }
  }
  return result;
}

Inputs resize_inputs(const Inputs& example, const Profile& profile, const AxisSet& set, const Sizes& sizes,
                     std::uint64_t seed) {
  const std::vector<Shape> shapes = *get_shapes(example, set, sizes);
  Inputs inputs;
  for (std::size_t k = 0; k < example.size(); ++k) {
    const InputProfile& input = profile[k];
    if (const auto& partition = input.partition;
        partition &&
        (shapes[k] != example[k].shape() || shapes[partition->input][0] != example[partition->input].shape()[0])) {
      inputs.push_back(generate_partition(
          *partition, example[k], shapes[k][0], shapes[partition->input][0],
          [](std::int64_t, std::int64_t) { return false; }, Random(seed, k)));
      continue;
    }
    double limit = input.high;
    // Indices into an axis that shrinks, and lengths along it, must shrink with it.
    for (const auto& [index, size] : sizes) {
      const std::int64_t usual = set.axes[index].size;
      const bool is_length = input.role != Role::mask && input.high == static_cast<double>(usual);
      if (input.table_size == usual) limit = std::min(limit, static_cast<double>(size - 1));
      if (is_length && is_exact(example[k].dtype()) && input.table_size == 0)
        limit = std::min(limit, static_cast<double>(size));
    }
    Tensor tensor = resize_input(example[k], input, shapes[k], Random(seed, k));
    if (limit < input.high) {
      std::vector<double> values = to_doubles(tensor);
      for (double& value : values) value = std::min(value, limit);
      tensor = from_doubles(tensor.dtype(), shapes[k], values).to(tensor.device());
    }
    inputs.push_back(tensor);
  }
  return inputs;
}

Inputs generate_example(const std::vector<InputSpec>& specs, const Graph* graph, const CheckOptions& options,
                        std::int64_t size, double first_parameter) {
  const Profile profile = create_profile(specs, {}, graph, options.ranges);
  std::map<std::string, std::int64_t> named_sizes;
  for (const InputSpec& spec : specs) {
    if (!spec.axes || !options.shapes.contains(spec.name)) continue;
    const Shape& given = options.shapes.at(spec.name);
    for (std::size_t axis = 0; axis < std::min(given.size(), spec.axes->size()); ++axis)
      named_sizes[(*spec.axes)[axis].name] = given[axis];
  }
  const auto choose_size = [&](const Axis& axis, bool is_leading) {
    if (axis.size >= 0) return axis.size;
    std::int64_t usual = std::max(is_leading ? std::min<std::int64_t>(size, 2) : size, axis.minimum);
    if (axis.maximum >= 0) usual = std::min(usual, axis.maximum);
    if (is_anonymous(axis.name)) return usual;
    return named_sizes.try_emplace(axis.name, evaluate_dimension(axis.name, named_sizes).value_or(usual)).first->second;
  };
  // Plain names first, since an expression may use those of a later input.
  for (const InputSpec& spec : specs) {
    for (const auto& [k, axis] : spec.axes.value_or({}) | std::views::enumerate) {
      if (axis.name.find_first_of("+-*/(") == std::string::npos) choose_size(axis, k == 0);
    }
  }
  Inputs inputs;
  for (std::size_t k = 0; k < specs.size(); ++k) {
    const InputSpec& spec = specs[k];
    if (!spec.dtype)
      throw UsageError(text("input \"{}\" is not a tensor of numbers, so it cannot be checked", spec.name));
    Shape shape;
    if (options.shapes.contains(spec.name)) {
      shape = options.shapes.at(spec.name);
    } else if (!spec.axes) {
      throw UsageError(text("input \"{0}\" declares no shape. Give one, as in --shape {0}=1x3x224x224", spec.name));
    } else {
      for (const Axis& axis : *spec.axes) shape.push_back(choose_size(axis, shape.empty()));
    }
    InputProfile input = profile[k];
    if (input.role == Role::integer || input.role == Role::count) {
      input.low = 1;
      input.high = *spec.dtype == DType::uint8 ? 255 : std::min(static_cast<double>(size), 8.0);
    }
    if (spec.name.contains("mask") && input.table_size == 0 && !input.range) input.range = Range{1, 1};
    const ValuePattern pattern =
        input.role == Role::fixed ? ValuePattern{ValuePattern::ramp, first_parameter, 1} : ValuePattern{};
    inputs.push_back(generate_values(input, Tensor(*spec.dtype, {0}), shape, {&pattern, 1}, Random(options.seed, k)));
  }
  return inputs;
}

}  // namespace twinrun
