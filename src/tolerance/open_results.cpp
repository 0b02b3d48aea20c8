#include "tolerance/open_results.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "base/random.h"
#include "graph/operators.h"
#include "tolerance/amplitude.h"
#include "tolerance/perturber.h"
#include "twinrun/compare.h"

namespace twinrun {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
/// A longer sum of similar terms may drift, by up to this share of its value.
constexpr std::int64_t min_drifting_length = 4096;
constexpr double max_drift = 1e-4;

/// Past this, the sum of squares inside a norm or a variance overflows. Low-precision kernels sum in float32.
double get_overflow_limit(DType dtype) {
  if (is_exact(dtype)) return item_size(dtype) > 1 ? highest(dtype) / 8 : HUGE_VAL;
  return std::sqrt(highest(real_part(dtype) == DType::float64 ? DType::float64 : DType::float32));
}

template <class Predicate>
std::optional<Tensor> replace_elements(const Tensor& tensor, double replacement, Predicate is_replaced) {
  std::vector<double> values = to_doubles(tensor);
  if (std::ranges::none_of(values, is_replaced)) return std::nullopt;
  std::ranges::replace_if(values, is_replaced, replacement);
  return from_doubles(tensor.dtype(), tensor.shape(), values).to(tensor.device());
}

bool is_overflowing(const Value& value) {
  const auto* tensor = value.get_if<Tensor>();
  if (tensor == nullptr) return false;
  const Statistics found =
      measure(*tensor, cast(*tensor, is_exact(tensor->dtype()) ? DType::float64 : tensor->dtype()), {0, 0, true});
  return found.expected_infinities > 0 || found.max_expected > get_overflow_limit(tensor->dtype());
}

bool replace_overflow(int variant, GraphInterpreter& interpreter, int index, const Value::List& inputs,
                      Value::List& outputs) {
  const Node& node = interpreter.graph().nodes[index];
  const Operator op = operator_of(node);
  const Tensor* input = inputs.empty() ? nullptr : inputs[0].get_if<Tensor>();
  const Tensor* output = outputs.empty() ? nullptr : outputs[0].get_if<Tensor>();
  if (op.rounding == Rounding::exact || input == nullptr || output == nullptr) return false;
  if (op.family == Family::cast && !is_exact(input->dtype()) && is_exact(output->dtype()) &&
      output->dtype() != DType::boolean) {
    std::vector<double> values = to_doubles(*output);
    const std::vector<double> sources = to_doubles(*input);
    bool overflows = false;
    for (std::size_t k = 0; k < values.size() && values.size() == sources.size(); ++k) {
      if (lowest(output->dtype()) - 1 < sources[k] && sources[k] < highest(output->dtype()) + 1) continue;
      values[k] = variant;
      overflows = true;
    }
    if (overflows) outputs[0] = from_doubles(output->dtype(), output->shape(), values).to(output->device());
    return overflows;
  }
  // An additive mask is huge on purpose, so only a node that makes a huge value from ordinary ones counts.
  const auto is_huge = [&](double number) { return std::abs(number) > get_overflow_limit(output->dtype()); };
  if ((is_exact(output->dtype()) && op.is(Operator::moves | Operator::looks_up)) || !is_overflowing(*output) ||
      std::ranges::any_of(inputs, is_overflowing) || std::ranges::any_of(numbers_in(node.attributes), is_huge))
    return false;
  outputs[0] = replace_open_elements(WaiverKind::overflow, variant, *output).value_or(*output);
  return true;
}

/// A NaN score or overlap breaks the order that NMS sorts by, so which boxes survive is open, and how many.
bool drop_first_box(const Value::List& inputs, Value& output) {
  const auto get_statistics = [&](std::size_t k) {
    return measure(inputs.at(k).get<Tensor>(), inputs.at(k).get<Tensor>(), {0, 0, true});
  };
  const Statistics boxes = get_statistics(0);
  const Tensor kept = output.get<Tensor>();
  if (boxes.expected_nans + boxes.expected_infinities + get_statistics(1).expected_nans == 0 || kept.size() == 0)
    return false;
  Shape shape = kept.shape();
  --shape.at(0);
  const std::vector<double> indices = to_doubles(kept);
  output = from_doubles(kept.dtype(), shape, std::span(indices).last(element_count(shape))).to(kept.device());
  return true;
}

/// Where one part of a complex number is not finite, a transform may compute the other or know it to be zero.
bool spread_nan_to_both_parts(Value& output) {
  const Tensor spectrum = output.get<Tensor>();
  const Shape shape = spectrum.as_real().shape();
  if (shape.empty() || shape.back() != 2) return false;
  std::vector<double> values = to_doubles(spectrum);
  bool is_replaced = false;
  for (const auto parts : values | std::views::chunk(2)) {
    if (std::isfinite(parts[0]) == std::isfinite(parts[1])) continue;
    std::ranges::fill(parts, nan);
    is_replaced = true;
  }
  if (is_replaced) output = from_doubles(spectrum.dtype(), spectrum.shape(), values).to(spectrum.device());
  return is_replaced;
}

/// A convolution may skip its zero padding or multiply it, and a weight that is not finite then gives NaN.
bool spread_nan_over_channels(const Value::List& inputs, Value& output) {
  const auto* weight = inputs.size() > 1 ? inputs[1].get_if<Tensor>() : nullptr;
  const auto* result = output.get_if<Tensor>();
  if (weight == nullptr || result == nullptr || result->rank() < 3 || result->size() == 0) return false;
  const Statistics found = measure(*weight, *weight, {0, 0, true});
  if (found.expected_nans + found.expected_infinities == 0) return false;
  std::vector<double> values = to_doubles(*result);
  const std::int64_t channel_size = result->size() / result->shape()[0] / result->shape()[1];
  for (const auto channel : values | std::views::chunk(channel_size)) {
    if (!std::ranges::all_of(channel, [](double value) { return std::isfinite(value); }))
      std::ranges::fill(channel, nan);
  }
  output = from_doubles(result->dtype(), result->shape(), values).to(result->device());
  return true;
}

bool replace_nan(int variant, GraphInterpreter& interpreter, int index, Value::List inputs, Value::List& outputs) {
  if (!operator_of(interpreter.graph().nodes[index]).is(Operator::may_drop_nan)) return false;
  if (operator_of(interpreter.graph().nodes[index]).family == Family::conv)
    return spread_nan_over_channels(inputs, outputs[0]);
  // In the later variants NaN passes through the activations, and reaches the operators that decide on it.
  if (variant >= 3 && !operator_of(interpreter.graph().nodes[index]).is(Operator::discontinuous)) return false;
  if (operator_of(interpreter.graph().nodes[index]).family == Family::non_max_suppression &&
      drop_first_box(inputs, outputs[0]))
    return true;
  if (operator_of(interpreter.graph().nodes[index]).rounding == Rounding::spectral)
    return spread_nan_to_both_parts(outputs[0]);
  bool has_nan = false;
  for (Value& input : inputs) {
    const auto* tensor = input.get_if<Tensor>();
    const auto replaced =
        tensor != nullptr ? replace_open_elements(WaiverKind::unspecified_nan, variant, *tensor) : std::nullopt;
    if (replaced) input = *replaced;
    has_nan |= replaced.has_value();
  }
  if (has_nan) outputs = interpreter.run_node(index, inputs);
  return has_nan;
}

/// Replaces each index that a ranking chose with another one of the same row that holds the same value.
bool replace_tied_indices(int variant, const Node& node, const Value::List& inputs, Value& output) {
  const Tensor& input = inputs[0].get<Tensor>();
  const Tensor indices = output.get<Tensor>();
  if (input.rank() == 0 || input.size() == 0 || !is_exact(indices.dtype())) return false;
  const Shape axes = axes_of(node, {}, input.rank());
  const std::int64_t axis = axes.empty() ? std::ssize(input.shape()) - 1 : axes[0];
  const std::int64_t length = input.shape()[axis];
  const std::int64_t inner = element_count(Shape(input.shape().begin() + axis + 1, input.shape().end()));
  const std::int64_t row_count = input.size() / length;
  if (indices.size() % row_count != 0) return false;
  const std::int64_t chosen_count = indices.size() / row_count;
  const std::vector<double> values = to_doubles(input);
  std::vector<double> chosen = to_doubles(indices);
  std::vector<std::pair<double, std::int64_t>> sorted(length);
  bool has_ties = false;
  for (std::int64_t row = 0; row < row_count; ++row) {
    const auto get_position = [&](std::int64_t k, std::int64_t size) {
      return (((row / inner * size) + k) * inner) + (row % inner);
    };
    const auto get_value = [&](std::int64_t k) {
      return std::isnan(values[get_position(k, length)]) ? HUGE_VAL : values[get_position(k, length)];
    };
    for (std::int64_t k = 0; k < length; ++k) sorted[k] = {get_value(k), k};
    std::ranges::sort(sorted);
    for (std::int64_t k = 0; k < chosen_count; ++k) {
      double& index = chosen[get_position(k, chosen_count)];
      if (index < 0 || index >= static_cast<double>(length)) return false;
      const std::pair own{get_value(static_cast<std::int64_t>(index)), static_cast<std::int64_t>(index)};
      const auto tied = std::ranges::equal_range(sorted, own.first, {}, &decltype(own)::first);
      if (tied.size() < 2) continue;
      // One shift for all keeps the indices distinct.
      const std::int64_t shift = 1 + (variant * (chosen_count | 1) % (std::ssize(tied) - 1));
      index = static_cast<double>(
          tied[(std::ranges::lower_bound(tied, own) - tied.begin() + shift) % std::ssize(tied)].second);
      has_ties = true;
    }
  }
  if (has_ties) output = from_doubles(indices.dtype(), indices.shape(), chosen).to(indices.device());
  return has_ties;
}

bool replace_ties(int variant, GraphInterpreter& interpreter, int index, Value::List inputs, Value::List& outputs) {
  const Node& node = interpreter.graph().nodes[index];
  const Operator op = operator_of(node);
  if (!op.is(Operator::open_order) || numbers_in(node.attributes["stable"]) == std::vector{1.0} ||
      inputs[0].get_if<Tensor>() == nullptr || outputs.back().get_if<Tensor>() == nullptr)
    return false;
  if (op.family != Family::non_max_suppression) {
    const bool has_indices = outputs.size() > 1 || node.op == "argsort";
    return has_indices && replace_tied_indices(variant, node, inputs, outputs.back());
  }
  // Which boxes survive depends on the order of equal scores, so the scores get a last bit each.
  const Tensor scores = inputs.at(1).get<Tensor>();
  std::vector<double> values = to_doubles(scores);
  std::vector<double> sorted = values;
  std::erase_if(sorted, [](double value) { return std::isnan(value); });
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) == sorted.end()) return false;
  Random random(variant / 2);
  for (double& value : values) {
    const double unit = std::max(std::abs(value) * epsilon(scores.dtype()), 1e-30);
    if (std::ranges::equal_range(sorted, value).size() > 1)
      value += (variant % 2 == 0 ? 8 : -8) * unit * random.uniform(-1, 1);
  }
  inputs[1] = from_doubles(scores.dtype(), scores.shape(), values).to(scores.device());
  outputs = interpreter.run_node(index, inputs);
  return true;
}

/// A variance that is taken in one pass, as the mean square less the squared mean, has the condition number
/// mean square / (variance + epsilon).
bool replace_cancelling_rows(int variant, const Node& node, const Value::List& inputs, Value& result) {
  constexpr double min_condition = 16;
  const Family family = operator_of(node).family;
  const bool is_by_channel =
      family == Family::batch_normalization && numbers_in(node.attributes["training"]) == std::vector{1.0};
  if ((family != Family::layer_normalization && family != Family::group_normalization && !is_by_channel) ||
      result.get_if<Tensor>() == nullptr)
    return false;
  // Swaps the first two axes where the statistics are by channel, so that each has a contiguous row.
  const auto arrange_rows = [&](const Tensor& tensor) {
    if (!is_by_channel) return tensor;
    auto order = std::views::iota(std::size_t{0}, tensor.rank()) | std::ranges::to<std::vector>();
    std::swap(order.at(0), order.at(1));
    return tensor.permuted(order);
  };
  const Tensor output = arrange_rows(result.get<Tensor>());
  if (output.size() == 0) return false;
  const std::int64_t length = is_by_channel ? output.size() / output.shape()[0] : get_statistic_length(node, inputs);
  const std::vector<double> values = to_doubles(arrange_rows(inputs[0].get<Tensor>()));
  if (length == 0 || output.size() != std::ssize(values)) return false;
  const std::vector<double> given = numbers_in(Value::List{node.attributes["eps"], node.attributes["epsilon"]});
  const auto count = static_cast<double>(length);
  const double unit = std::min(epsilon(output.dtype()), epsilon(DType::float32)) * (1 + (std::sqrt(count) / 2));
  std::vector<double> results = to_doubles(output);
  Random random(variant);
  bool cancels = false;
  for (std::int64_t start = 0; start + length <= output.size(); start += length) {
    const std::span row(&values[start], length);
    const std::span normalized(&results[start], length);
    const double mean = std::reduce(row.begin(), row.end()) / count;
    const double variance =
        std::ranges::fold_left(row, 0.0, [&](double sum, double x) { return sum + ((x - mean) * (x - mean) / count); });
    const double condition = mean * mean / (variance + (given.empty() ? 1e-5 : given[0]));
    if (!(condition > min_condition)) continue;
    cancels = true;
    const double rms =
        std::sqrt(std::inner_product(normalized.begin(), normalized.end(), normalized.begin(), 0.0) / count);
    // The mean is rounded too, which shows even where the normalized values are zero.
    const double shift = std::max(unit, length > min_drifting_length ? max_drift : 0) * std::sqrt(condition);
    for (double& value : normalized) {
      value += random.uniform(-1, 1) * ((unit * condition * (std::abs(value) + rms)) + shift);
      if (unit * condition > 1) value = nan;  // The variance may be negative.
    }
  }
  if (cancels) result = arrange_rows(from_doubles(output.dtype(), output.shape(), results)).clone().to(output.device());
  return cancels;
}

/// A sum of many terms inside an operator drifts when they are alike, or when a few dwarf the others.
bool replace_long_sum(int variant, const Node& node, const Tensor& input, Value& result) {
  const Operator op = operator_of(node);
  const Tensor* output = result.get_if<Tensor>();
  if (output == nullptr || is_exact(output->dtype()) || output->size() == 0 ||
      input.size() / output->size() <= min_drifting_length ||
      (op.rounding != Rounding::normalising && op.rounding != Rounding::function))
    return false;
  const std::int64_t length = input.size() / output->size();
  const double drift = static_cast<double>(length) * std::min(epsilon(output->dtype()), epsilon(DType::float32)) / 16;
  // The drift of a mean is all that is left of the deviation of equal values.
  const double mean_error = std::min(drift, 1e-3) * measure(input, input, {0, 0, true}).max_expected;
  std::vector<double> values = to_doubles(*output);
  for (double& value : values) {
    if (op.family == Family::variance) value += mean_error * mean_error;
    if (op.family == Family::standard_deviation) value = std::hypot(value, mean_error);
    value *= 1 + (std::min(drift, max_drift) * (variant % 2 == 0 ? 1 : -1));
  }
  result = from_doubles(output->dtype(), output->shape(), values).to(output->device());
  return true;
}

/// A softmax over no unmasked element is 0 / 0. Kernels give zeros, equal weights, or those of the unmasked scores.
bool replace_masked_rows(int variant, const Node& node, const Tensor& input, Value& result) {
  constexpr double highest_masked_score = -9000;
  if (operator_of(node).family != Family::softmax || input.size() == 0 || input.rank() == 0) return false;
  const Shape axes = axes_of(node, {}, input.rank());
  if (!axes.empty() && axes[0] + 1 != std::ssize(input.shape())) return false;
  const Tensor output = result.get<Tensor>();
  const std::int64_t length = input.shape().back();
  const std::vector<double> scores = to_doubles(input);
  std::vector<double> weights = to_doubles(output);
  bool is_replaced = false;
  for (std::int64_t start = 0; start < input.size(); start += length) {
    if (!std::ranges::all_of(std::span(&scores[start], length),
                             [](double score) { return score < highest_masked_score; }))
      continue;
    const std::span row(&weights[start], length);
    std::ranges::fill(row, variant == 0 ? 1 / static_cast<double>(length) : 0);
    if (variant == 1) row.back() = 1;
    is_replaced = true;
  }
  if (is_replaced) result = from_doubles(output.dtype(), output.shape(), weights).to(output.device());
  return is_replaced;
}

}  // namespace

std::optional<Tensor> replace_open_elements(WaiverKind kind, int variant, const Tensor& tensor) {
  if (kind == WaiverKind::unspecified_nan) {
    if (measure(tensor, tensor, {0, 0, true}).expected_nans == 0) return std::nullopt;
    const double replacement = std::array{HUGE_VAL, -HUGE_VAL, 0.0}[variant % 3];
    return replace_elements(tensor, replacement, [](double value) { return std::isnan(value); });
  }
  if (!is_overflowing(tensor)) return std::nullopt;
  const double limit = get_overflow_limit(tensor.dtype());
  return replace_elements(tensor, std::array{nan, -1.5, 2.75}[variant % 3],
                          [&](double value) { return std::abs(value) > limit; });
}

bool replace_open_results(WaiverKind kind, int variant, GraphInterpreter& interpreter, int node_index,
                          const Value::List& inputs, Value::List& outputs) {
  if (inputs.empty() || outputs.empty()) return false;
  switch (kind) {
    case WaiverKind::unspecified_nan:
      return replace_nan(variant, interpreter, node_index, inputs, outputs);
    case WaiverKind::overflow:
      return replace_overflow(variant, interpreter, node_index, inputs, outputs);
    case WaiverKind::empty_input:
      return inputs[0].get_if<Tensor>() != nullptr &&
             replace_masked_rows(variant, interpreter.graph().nodes[node_index], inputs[0].get<Tensor>(), outputs[0]);
    case WaiverKind::tie:
      return replace_ties(variant, interpreter, node_index, inputs, outputs);
    default:
      return inputs[0].get_if<Tensor>() != nullptr &&
             (replace_cancelling_rows(variant, interpreter.graph().nodes[node_index], inputs, outputs[0]) ||
              replace_long_sum(variant, interpreter.graph().nodes[node_index], inputs[0].get<Tensor>(), outputs[0]));
  }
}

}  // namespace twinrun
