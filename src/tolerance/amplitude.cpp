#include "tolerance/amplitude.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>

#include "graph/operators.h"
#include "tensor/elements.h"
#include "twinrun/compare.h"

namespace twinrun {
namespace {

/// The most ULPs that a formula here allows one node, so that an error of a thousandth shows after a few.
constexpr double max_ulps = 512;
/// Past this loss, a variance taken in one pass is cancellation and worth reporting. Allowing for more hides faults.
constexpr double max_loss = 256;

/// The number of products in each output element of a convolution or a matrix product, roughly.
double contraction_length(const Graph& graph, const Node& node, const Value::List& inputs) {
  double length = 1;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const auto* tensor = inputs[k].get_if<Tensor>();
    const Shape shape = tensor != nullptr ? tensor->shape() : graph.values[node.inputs[k]].shape.value_or(Shape{});
    if (shape.empty() || element_count(shape) == 0) continue;
    const bool filters = operator_of(node).family == Family::conv;
    if (filters && k == 1) return static_cast<double>(element_count(shape)) / static_cast<double>(shape[0]);
    if (!filters && length == 1 && shape.size() > 1) length = static_cast<double>(shape.back());
  }
  return length;
}

/// The input with the axes that are summed over last.
Tensor summed_axes_last(const Tensor& input, const Shape& axes, std::vector<std::size_t>& order) {
  order.resize(input.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](std::size_t axis) { return std::ranges::count(axes, axis) == 0; });
  return input.permuted(order);
}

/// Sums one term after another in the working precision, the least accurate order in common use, and measures how
/// far that strays. The textbook bound is hundreds of times wider for a long sum, and would hide real faults.
std::vector<double> summation_errors(const Node& node, const Value::List& inputs, const Tensor& output, bool running) {
  const Tensor input = inputs[0].get<Tensor>().as_real();
  if (input.size() == 0 || input.size() % output.size() != 0) return {};
  const Shape axes = axes_of(node, inputs, input.rank());
  std::vector<std::size_t> order;
  const Tensor rows = summed_axes_last(input, axes, order);
  const std::int64_t length = running && input.rank() > 0 ? rows.shape().back() : input.size() / output.size();
  const bool is_double = input.dtype() == DType::float64;
  const double unit = epsilon(is_double ? DType::float64 : DType::float32) / 4;
  const double scale = operator_of(node).family == Family::reduce_sum || running ? 1 : 1 / static_cast<double>(length);

  std::vector<double> terms = to_doubles(rows);
  std::vector<double> errors;
  for (auto row = terms.begin(); row != terms.end(); row += length) {
    long double exact = 0;
    double rounded = 0;
    double strayed = 0;
    double squares = 0;  // Each addition rounds its partial sum. This is what that comes to when the order is lucky.
    for (double& term : std::span(row, length)) {
      exact += term;
      rounded = is_double ? rounded + term : static_cast<float>(rounded) + static_cast<float>(term);
      strayed = std::max(strayed, static_cast<double>(std::abs(rounded - exact)));
      squares += rounded * rounded;
      if (running) term = strayed + (unit * std::sqrt(squares));
    }
    errors.push_back(scale * (strayed + (unit * std::sqrt(squares))));
  }
  if (!running) return errors;
  std::vector<std::size_t> back(order.size());
  for (std::size_t k = 0; k < order.size(); ++k) back[order[k]] = k;
  return to_doubles(Tensor(DType::float64, rows.shape(), {}, terms.data(), nullptr).permuted(back));
}

double one_pass_loss(const Tensor& input, std::int64_t length) {
  const std::int64_t count = std::min<std::int64_t>(length, 256);
  const std::int64_t rows = length > 0 ? input.size() / length : 0;
  const Tensor flat = input.reshaped({input.size()}).to({});
  double loss = 1;
  for (std::int64_t row = 0; row < rows; row += 1 + (rows * count / 8192)) {
    double sum = 0;
    double squares = 0;
    for (std::int64_t k = 0; k < count; ++k) {
      const double value = element_at(flat, (row * length) + (k * length / count));
      sum += value;
      squares += value * value;
    }
    loss = std::max(loss, squares / std::max(squares - (sum * sum / static_cast<double>(count)), squares * 1e-12));
  }
  return loss;
}

/// A length that is no power of two may go by Bluestein's method, whose phases lose one ULP for each element.
double spectral_ulps(const Node& node, const Value::List& inputs, const Tensor& output) {
  const auto& input = inputs[0].get<Tensor>();
  double ulps = 2;
  for (const std::int64_t axis : axes_of(node, inputs, input.rank())) {
    const auto length = static_cast<std::uint64_t>(
        std::max(input.shape()[axis], axis < std::ssize(output.shape()) ? output.shape()[axis] : 0));
    if (!std::has_single_bit(length)) ulps += static_cast<double>(length) / 3;
  }
  return ulps;
}

/// A position along an axis is rounded at the scale of that axis, unless it only doubles or halves.
double interpolating_ulps(const Node& node, const Tensor& input, const Tensor& output) {
  const Family family = operator_of(node).family;
  const auto says = [&](const char* key, const char* word) {
    return describe(node.attributes[key]).find(word) != std::string::npos;
  };
  if (family == Family::affine_grid || (family == Family::resize && says("mode", "nearest"))) return 2;
  const bool is_regular = family == Family::resize && input.rank() == output.rank() &&
                          !says("coordinate_transformation_mode", "align") &&
                          numbers_in(node.attributes["align_corners"]) != std::vector{1.0};
  std::int64_t longest = 0;
  for (std::size_t axis = family == Family::resize ? 0 : 2; axis < input.rank(); ++axis) {
    const auto [low, high] = std::minmax({input.shape()[axis], is_regular ? output.shape()[axis] : 0});
    const bool is_exact = low > 0 && high % low == 0 && std::has_single_bit(static_cast<std::uint64_t>(high / low));
    if (!is_exact) longest = std::max(longest, input.shape()[axis]);
  }
  return 2 + (static_cast<double>(longest) / 4);
}

/// The ULPs that a long sum loses beyond the usual when many of its terms are alike: those all round the same
/// way. The terms are not at hand, so they are taken to be alike where the elements that they come from are. `scale` is
/// the least magnitude that their differences are set against.
double bias_ulps(const Value& source, double length, double scale) {
  constexpr double shortest = 4096;
  constexpr std::int64_t count = 64;
  const auto* tensor = source.get_if<Tensor>();
  if (length <= shortest || tensor == nullptr || tensor->size() < count) return 0;
  const Tensor real = tensor->as_real();
  const std::int64_t stride = real.size() / count;
  std::vector<double> sample;
  for (std::int64_t k = 0; k < count; ++k) {
    const double value = element_at(real, (k * stride) + (k % stride));
    sample.push_back(std::isfinite(value) ? value : 0);
  }
  std::ranges::sort(sample);
  const double width =
      std::max({-sample.front(), sample.back(), scale}) * std::min(length * epsilon(DType::float32), 0.03);
  std::ptrdiff_t alike = 0;
  for (auto low = sample.begin(); low != sample.end(); ++low)
    alike = std::max(alike, std::upper_bound(low, sample.end(), *low + width) - low);
  const double share = static_cast<double>(alike) / count;
  return share < 1.0 / 3 ? 0 : std::min((length - shortest) / 32, max_ulps) * share;
}

/// For a node that sums this many terms on its way to each result.
double hidden_sum_ulps(const Node& node, const Value::List& inputs, std::int64_t count) {
  const auto length = static_cast<double>(count);
  const Family family = operator_of(node).family;
  const bool sums_powers =
      family == Family::softmax || family == Family::log_softmax || family == Family::reduce_log_sum_exp;
  const double scatter = std::sqrt(length) / 8 * std::min(variance_loss(node, inputs), max_loss);
  return std::min(2 + scatter + bias_ulps(inputs[0], length, sums_powers ? 1 : 0), max_ulps);
}

double product_ulps(const Graph& graph, const Node& node, const Value::List& inputs) {
  const double length = contraction_length(graph, node, inputs);
  const double bias =
      inputs.size() == 2 ? std::min(bias_ulps(inputs[0], length, 0), bias_ulps(inputs[1], length, 0)) : 0;
  // Measured: blocked kernels' error grows about as the fourth root of the length.
  return 1 + (std::pow(length, 0.25) / 3) + bias;
}

/// A Euclidean distance is usually taken as sqrt(|x|^2 + |y|^2 - 2 x.y), which cancels for points that are close.
Tensor get_distance_errors(const Value::List& inputs, const Tensor& output, double eps) {
  double squared_error = 0;
  for (const Value& input : std::span(inputs).first(2)) {
    const Tensor& points = input.get<Tensor>();
    const std::vector<double> values = to_doubles(points);
    double largest = 0;
    for (const auto point : values | std::views::chunk(std::max<std::int64_t>(points.shape().back(), 1))) {
      const double squared_norm = std::inner_product(point.begin(), point.end(), point.begin(), 0.0);
      if (std::isfinite(squared_norm)) largest = std::max(largest, squared_norm);
    }
    squared_error += eps * largest;
  }
  std::vector<double> errors = to_doubles(output);
  for (double& error : errors) error = squared_error > 0 ? squared_error / (error + std::sqrt(squared_error)) : 0;
  return from_doubles(DType::float64, output.shape(), errors);
}

}  // namespace

std::int64_t get_statistic_length(const Node& node, const Value::List& inputs) {
  const auto& input = inputs[0].get<Tensor>();
  const Shape& shape = input.shape();
  const Family family = operator_of(node).family;
  const Shape axes = axes_of(node, inputs, input.rank());
  const auto from = [&](std::int64_t axis) {
    return element_count(Shape(shape.begin() + std::min(axis, std::ssize(shape)), shape.end()));
  };
  if (family == Family::group_normalization) {
    std::vector<double> groups = numbers_in(Value::List{node.attributes["group"], node.attributes["num_groups"]});
    return groups.empty() ? from(2) : from(1) / std::max<std::int64_t>(1, std::llround(groups[0]));
  }
  if (const std::vector<double> last = numbers_in(node.attributes["normalized_shape"]); !last.empty())
    return from(std::ssize(shape) - std::ssize(last));
  if (axes.empty()) return shape.empty() ? 1 : shape.back();
  if (family == Family::layer_normalization) return from(axes[0]);
  std::int64_t length = 1;
  for (const std::int64_t axis : axes) length *= shape[axis];
  return length;
}

double variance_loss(const Node& node, const Value::List& inputs) {
  const Family family = operator_of(node).family;
  const bool centres = family == Family::layer_normalization || family == Family::group_normalization;
  const Tensor* input = centres && !inputs.empty() ? inputs[0].get_if<Tensor>() : nullptr;
  return input != nullptr ? one_pass_loss(*input, get_statistic_length(node, inputs)) : 1;
}

Amplitude amplitude_of(const Graph& graph, const Node& node, const Value::List& inputs, const Tensor& output) {
  // Narrower floats are computed in float32 and rounded once, which apply() adds.
  const double eps = std::min(epsilon(output.dtype()), epsilon(DType::float32));
  const Rounding rounding = operator_of(node).rounding;
  const Tensor* first = inputs.empty() ? nullptr : inputs[0].get_if<Tensor>();
  // A result of few digits is often round by chance.
  if (operator_of(node).family == Family::cast && epsilon(output.dtype()) > eps) return {eps};
  if (rounding == Rounding::arithmetic) return {.relative = eps, .spare_exact = true};
  if (rounding == Rounding::saturating) return {.relative = 2 * eps, .absolute = eps};
  if (rounding == Rounding::product) return {eps * product_ulps(graph, node, inputs)};
  if (first == nullptr || is_exact(first->dtype())) return {2 * eps};
  if (operator_of(node).family == Family::cdist && inputs.size() >= 2 &&
      std::ranges::all_of(numbers_in(node.attributes["p"]), [](double p) { return p == 2; }))
    return {.relative = 2 * eps, .extra = get_distance_errors(inputs, output, eps)};
  // An operator that is not known, such as a loss, may also sum what it reduces.
  const std::int64_t reduction = first->size() / output.size();
  if (reduction > 1 && (rounding == Rounding::normalising || rounding == Rounding::function))
    return {eps * hidden_sum_ulps(node, inputs, reduction)};
  if (rounding == Rounding::normalising)
    return {eps * hidden_sum_ulps(node, inputs, get_statistic_length(node, inputs))};
  // So PyTorch runs an instance normalization too.
  if (operator_of(node).family == Family::batch_normalization && first->rank() > 1 &&
      numbers_in(node.attributes["training"]) == std::vector{1.0})
    return {eps * hidden_sum_ulps(node, inputs, first->size() / first->shape()[1])};
  if (rounding == Rounding::spectral || rounding == Rounding::interpolating) {
    const double ulps =
        rounding == Rounding::spectral ? spectral_ulps(node, inputs, output) : interpolating_ulps(node, *first, output);
    // These are ULPs of the largest element, which is several times a usual one.
    const double largest = measure(output, output, {0, 0, true}).max_expected;
    return {.relative = eps, .absolute = eps * std::min(ulps, max_ulps / 2) * largest};
  }
  if (rounding == Rounding::sum || rounding == Rounding::running_sum) {
    // Counting is exact in any order, and positions are often a running count in floats.
    if (identical(cast(cast(*first, DType::int8), first->dtype()), *first))
      return {.relative = eps, .spare_exact = true};
    const std::vector<double> errors = summation_errors(node, inputs, output, rounding == Rounding::running_sum);
    if (std::ssize(errors) != output.size()) return {eps};
    return {.relative = eps, .extra = from_doubles(DType::float64, output.shape(), errors)};
  }
  if (rounding == Rounding::gated && first->shape() == output.shape())
    return {.relative = 2 * eps, .extra = *first, .extra_scale = eps};
  return {2 * eps};
}

}  // namespace twinrun
