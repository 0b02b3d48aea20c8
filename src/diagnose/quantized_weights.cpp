#include "diagnose/quantized_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "base/attempt.h"
#include "base/text.h"
#include "compare/agreement.h"
#include "graph/operators.h"
#include "graph/use_def.h"
#include "tolerance/trial.h"

namespace twinrun {
namespace {

constexpr std::int64_t min_weight_size = 16, sample_size = 2048;
/// A packed weight is read by multiplying it with an identity matrix of up to this many rows.
constexpr std::int64_t max_probed_rows = 8192;

/// The bits of a constant's format. A float of 8 bits resolves its largest values as an integer of 5 does.
int get_bits(const ValueInfo& constant) {
  if (constant.is_opaque) return 4;
  const DType dtype = constant.dtype.value_or(DType::float32);
  if (dtype == DType::boolean || item_size(dtype) > (is_exact(dtype) ? 2 : 1)) return 0;
  return is_exact(dtype) ? 8 * static_cast<int>(item_size(dtype)) : (epsilon(dtype) > 0.125 ? 4 : 5);
}

/// The intervals of a symmetric grid. Of 8 bits or more, quantizers often leave one unused.
double get_interval_count(int bits) { return std::max(2.0, std::ldexp(1, bits >= 8 ? bits - 1 : bits) - 2); }

Tensor crop_to_sample(const Tensor& tensor) {
  Shape shape = tensor.shape();
  for (std::int64_t& size : shape) {
    while (size > 1 && element_count(shape) > sample_size) size = (size + 1) / 2;
  }
  return tensor.cropped(shape).clone();
}

double get_correlation(const Tensor& first, const Tensor& second) {
  const Moments sums = moments_of(first, second);
  const auto center = [&](double products, double a, double b) { return products - (a * b / sums.count); };
  return center(sums.products, sums.actual, sums.expected) /
         std::sqrt(center(sums.actual_squares, sums.actual, sums.actual) *
                   center(sums.expected_squares, sums.expected, sums.expected));
}

/// Maps levels to the weight's values by a scale and a zero point for each slice of `stride` elements, of `count`.
std::vector<double> fit_levels(const std::vector<double>& levels, const std::vector<double>& weight, std::size_t count,
                               std::size_t stride) {
  std::vector<std::array<double, 4>> sums(count);
  const auto get_sums = [&](std::size_t k) -> auto& { return sums[k / stride % count]; };
  for (std::size_t k = 0; k < levels.size(); ++k) {
    auto& [x, y, xx, xy] = get_sums(k);
    x += levels[k];
    y += weight[k];
    xx += levels[k] * levels[k];
    xy += levels[k] * weight[k];
  }
  const double size = static_cast<double>(levels.size()) / static_cast<double>(count);
  std::vector<double> fitted(levels.size());
  for (std::size_t k = 0; k < levels.size(); ++k) {
    const auto& [x, y, xx, xy] = get_sums(k);
    const double variance = xx - (x * x / size);
    fitted[k] = (y / size) + (variance > 0 ? (xy - (x * y / size)) / variance * (levels[k] - (x / size)) : 0);
  }
  return fitted;
}

class WeightComparer {
 public:
  WeightComparer(GraphInterpreter& reference, GraphInterpreter& candidate)
      : reference_(reference), candidate_(candidate), graph_(candidate.graph()), use_def_(graph_) {
    const Graph& graph = reference.graph();
    const UseDefIndex use_def(graph);
    for (int id = 0; id < std::ssize(graph.values); ++id) {
      const ValueInfo& info = graph.values[id];
      if (use_def.producer(id) < 0 && !use_def.is_data(id) && info.shape && info.shape->size() > 1 &&
          !is_exact(info.dtype.value_or(DType::int64)))
        weights_by_size_.emplace(element_count(*info.shape), id);
    }
  }

  std::vector<QuantizedWeight> run(const Inputs& inputs) {
    Value::List values = initial_values(graph_, inputs);
    std::vector<int> bits = graph_.values | std::views::transform(get_bits) | std::ranges::to<std::vector>();
    std::vector<QuantizedWeight> found;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      const auto is_known = [&](int id) { return !values[id].is_none() || graph_.values[id].is_opaque; };
      if (!use_def_.is_data(node)) {
        if (!std::ranges::all_of(node.inputs, is_known)) continue;
        const Value::List outputs =
            try_run([&] { return candidate_.run_node(index, inputs_of(node, values)); }).value_or({});
        for (std::size_t k = 0; k < outputs.size(); ++k) values[node.outputs[k]] = outputs[k];
        if (!node.inputs.empty()) bits[node.outputs[0]] = bits[node.inputs[0]];
        continue;
      }
      for (const int id : node.inputs) {
        if (use_def_.is_data(id) || bits[id] == 0 || !is_known(id)) continue;
        if (const std::optional<QuantizedWeight> weight = examine({index, id, bits[id]}, values))
          found.push_back(*weight);
        if (!node.attributes["K"].is_none()) break;  // The later inputs are its zero points.
      }
    }
    return found;
  }

 private:
  std::optional<QuantizedWeight> examine(QuantizedWeight weight, const Value::List& values) {
    const Node& node = graph_.nodes[weight.node];
    std::optional<Tensor> tensor = as_tensor(values[weight.value_id]);
    if (const std::vector<double> rows = numbers_in(node.attributes["K"]); !rows.empty()) {
      weight.bits = static_cast<int>(numbers_in(Value::List{node.attributes["bits"], 4}).front());
      tensor = unpack(weight.node, std::llround(rows[0]), values);
    } else if (tensor && (tensor->rank() < 2 || tensor->size() < min_weight_size)) {
      return std::nullopt;
    }
    if (!tensor) return weight;
    const auto [low, high] = std::ranges::minmax(to_doubles(*tensor));
    weight.step = (is_exact(tensor->dtype()) ? high - low : 2 * std::max(-low, high)) / get_interval_count(weight.bits);
    if (const std::optional<Tensor> arranged = find_reference_weight(*tensor, weight.reference_value_id))
      judge(weight, *arranged);
    return weight;
  }

  std::optional<Tensor> unpack(int index, std::int64_t row_count, const Value::List& values) {
    if (row_count < 1 || row_count > max_probed_rows) return std::nullopt;
    std::vector<double> identity(row_count * row_count);
    for (std::int64_t k = 0; k < row_count; ++k) identity[k * (row_count + 1)] = 1;
    Value::List inputs = inputs_of(graph_.nodes[index], values);
    const auto* scales = inputs.size() > 2 ? inputs[2].get_if<Tensor>() : nullptr;
    inputs[0] = from_doubles(scales != nullptr ? scales->dtype() : DType::float32, {row_count, row_count}, identity);
    return try_run([&] { return as_tensor(candidate_.run_node(index, inputs).at(0)); }).value_or(std::nullopt);
  }

  /// `tensor` in the layout of the reference's weight that is most like it.
  std::optional<Tensor> find_reference_weight(const Tensor& tensor, int& value_id) {
    std::optional<Tensor> best;
    double best_correlation = 0.7;
    for (auto [entry, end] = weights_by_size_.equal_range(tensor.size()); entry != end && best_correlation < 0.99;
         ++entry) {
      const std::optional<Tensor> weight = as_tensor(reference_.constant(entry->second));
      if (!weight) continue;
      std::vector layouts{tensor.reshaped(weight->shape())};
      if (weight->rank() == 2)
        layouts.push_back(
            tensor.reshaped({weight->shape()[1], weight->shape()[0]}).permuted(std::array<std::size_t, 2>{1, 0}));
      for (const Tensor& layout : layouts) {
        const double correlation = get_correlation(crop_to_sample(layout), crop_to_sample(*weight));
        if (correlation > best_correlation)
          std::tie(best, best_correlation, value_id) = std::tuple(layout, correlation, entry->second);
      }
    }
    return best;
  }

  void judge(QuantizedWeight& weight, const Tensor& actual) {
    const Tensor expected = *as_tensor(reference_.constant(weight.reference_value_id));
    const std::vector<double> exact = to_doubles(expected);
    const auto [low, high] = std::ranges::minmax(exact);
    const double step = 2 * std::max(-low, high) / get_interval_count(weight.bits);
    const auto count_outliers = [&](const std::vector<double>& values, double limit) {
      return std::ranges::count_if(std::views::zip(values, exact), [&](const auto& pair) {
        return std::abs(std::get<0>(pair) - std::get<1>(pair)) > limit;
      });
    };
    std::vector<double> values = to_doubles(actual);
    if (is_exact(actual.dtype())) {
      const std::vector<double> levels = values;
      const auto first = static_cast<std::size_t>(expected.shape().front());
      values = fit_levels(levels, exact, 1, 1);
      for (const auto& [count, stride] : {std::pair{first, exact.size() / first}, {expected.shape().back(), 1}}) {
        const auto outlier_count = count_outliers(values, step);
        if (outlier_count == 0) break;
        std::vector<double> fitted = fit_levels(levels, exact, count, stride);
        if (2 * count_outliers(fitted, step) < outlier_count) values = std::move(fitted);
      }
    }
    const Tensor dequantized = from_doubles(expected.dtype(), expected.shape(), values).to(expected.device());
    const Moments moments = moments_of(dequantized, expected);
    const auto outlier_count = count_outliers(values, step);
    const bool has_gain = std::abs(moments.gain() - 1) >
                          0.02 + (6 * std::sqrt(moments.error_squares / moments.expected_squares / moments.count));
    if (outlier_count == 0 && !has_gain) {
      if (!is_exact(actual.dtype())) weight.dequantized = dequantized;
      return;
    }
    const std::string subject = text("its weight \"{}\"", reference_.graph().values[weight.reference_value_id].name);
    if (!is_exact(actual.dtype())) weight.step = std::min(weight.step, step);
    // A quantizer may clip the largest values, and folding a normalization in scales whole channels.
    const auto [lowest_value, highest_value] = std::ranges::minmax(values);
    const auto is_corrupt = [&](std::size_t k) {
      return std::abs(values[k] - std::clamp(exact[k], lowest_value, highest_value)) > 4 * step &&
             values[k] * exact[k] <= step * step;
    };
    const auto corrupt = std::views::iota(std::size_t{0}, values.size()) | std::views::filter(is_corrupt) |
                         std::ranges::to<std::vector>();
    weight.is_corrupt = !corrupt.empty() && !has_gain && 8 * outlier_count < std::ssize(values);
    if (weight.is_corrupt) {
      weight.deviation = text(
          "{} is {:.3g} instead of {:.3g} at [{}], where {} bits give a step of {:.2g}", subject, values[corrupt[0]],
          exact[corrupt[0]], join(unravel(static_cast<std::int64_t>(corrupt[0]), expected.shape())), weight.bits, step);
    } else if (!has_gain && 8 * outlier_count >= std::ssize(values) &&
               std::abs(moments.actual - moments.expected) < step * moments.count) {
      weight.deviation = text("{} is off by {:.2g} in the root mean square, where {} bits give a step of {:.2g}",
                              subject, std::sqrt(moments.error_squares / moments.count), weight.bits, step);
    }
  }

  GraphInterpreter& reference_;
  GraphInterpreter& candidate_;
  const Graph& graph_;
  UseDefIndex use_def_;
  std::multimap<std::int64_t, int> weights_by_size_;
};

}  // namespace

std::vector<QuantizedWeight> compare_quantized_weights(GraphInterpreter& reference, GraphInterpreter& candidate,
                                                       const Inputs& inputs) {
  return WeightComparer(reference, candidate).run(inputs);
}

}  // namespace twinrun
