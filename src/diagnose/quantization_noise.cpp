#include "diagnose/quantization_noise.h"

#include <algorithm>
#include <cmath>

#include "compare/agreement.h"
#include "graph/operators.h"
#include "twinrun/compare.h"

namespace twinrun {
namespace {

bool holds_levels(const Tensor& tensor) {
  return is_exact(tensor.dtype()) && tensor.dtype() != DType::boolean && item_size(tensor.dtype()) <= 2;
}

double get_largest(const Tensor& tensor) { return measure(tensor, tensor, {0, 0, true}).max_expected; }

}  // namespace

QuantizationNoise::QuantizationNoise(GraphInterpreter& candidate, const std::vector<QuantizedWeight>& weights,
                                     std::uint64_t seed)
    : candidate_(candidate), use_def_(candidate.graph()), random_(seed) {
  for (const QuantizedWeight& weight : weights) weights_.emplace(weight.node, weight);
}

const Tensor* QuantizationNoise::find_moved(int value_id) const {
  const auto found = moved_.find(value_id);
  return found != moved_.end() ? found->second.get_if<Tensor>() : nullptr;
}

Tensor QuantizationNoise::move(const Tensor& tensor, double step) {
  const bool is_level = holds_levels(tensor);
  const auto threshold = static_cast<std::uint64_t>(64 * (is_level ? std::min(1.0, step * step) : 1));
  const double distance = is_level ? 1 : step;
  const double low = lowest(tensor.dtype());
  const double high = highest(tensor.dtype());
  std::vector<double> values = to_doubles(tensor);
  std::uint64_t bits = 0;
  for (std::size_t k = 0; k < values.size(); ++k, bits >>= 8) {
    if (k % 8 == 0) bits = random_.bits();
    if ((bits & 127) < threshold && std::isfinite(values[k]))
      values[k] = std::clamp(values[k] + ((bits & 128) != 0 ? distance : -distance), low, high);
  }
  return from_doubles(tensor.dtype(), tensor.shape(), values).to(tensor.device());
}

bool QuantizationNoise::move_operands(int index, Value::List& inputs) {
  const Node& node = candidate_.graph().nodes[index];
  bool is_moved = false;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (moved_.contains(node.inputs[k])) inputs[k] = moved_[node.inputs[k]];
    is_moved |= moved_.contains(node.inputs[k]);
  }
  for (auto [entry, end] = weights_.equal_range(index); entry != end; ++entry) {
    const QuantizedWeight& weight = entry->second;
    Value& operand = inputs[std::ranges::find(node.inputs, weight.value_id) - node.inputs.begin()];
    if (!weight.dequantized && operand.get_if<Tensor>() != nullptr && node.attributes["K"].is_none())
      operand = move(operand.get<Tensor>(), holds_levels(operand.get<Tensor>()) ? 2 * weight.step : weight.step / 2);
    // A kernel for quantized weights may quantize its other operand as it runs.
    if (const auto* first = inputs[0].get_if<Tensor>(); first != nullptr && !is_exact(first->dtype()) &&
                                                        use_def_.is_data(node.inputs[0]) &&
                                                        !moved_.contains(node.inputs[0]))
      inputs[0] = move(*first, get_largest(*first) / 127);
    is_moved = true;
  }
  return is_moved;
}

std::optional<Tensor> QuantizationNoise::move_result(int index, const Value::List& inputs, const Tensor& result) {
  const Node& node = candidate_.graph().nodes[index];
  if (!involves_quantization(node) || result.size() == 0) return std::nullopt;
  const Family family = operator_of(node).family;
  if (holds_levels(result)) return move(result, 1);
  if (item_size(result.dtype()) == 1 && !is_exact(result.dtype())) {
    std::vector<double> values = to_doubles(result);
    for (double& value : values)
      value = std::clamp(value * (1 + (epsilon(result.dtype()) * random_.uniform(-1.5, 1.5))), lowest(result.dtype()),
                         highest(result.dtype()));
    return from_doubles(result.dtype(), result.shape(), values);
  }
  if (is_exact(result.dtype()) || family == Family::dequantize) return std::nullopt;
  if (family == Family::fake_quantize) {
    const double range = std::ranges::max(to_doubles(inputs.at(4).get<Tensor>())) -
                         std::ranges::min(to_doubles(inputs.at(3).get<Tensor>()));
    return move(result, range / std::max(1.0, numbers_in(Value::List{node.attributes["levels"], 256}).front() - 1));
  }
  // What is left has weights that cannot be moved: packed ones, or those of a subgraph.
  const auto weight = weights_.find(index);
  const bool is_moved = weight != weights_.end() && node.attributes["K"].is_none() &&
                        !candidate_.graph().values[weight->second.value_id].is_opaque;
  if (is_moved || (weight != weights_.end() && weight->second.dequantized)) return std::nullopt;
  const Moments moments = moments_of(result, result);
  return move(result, std::ldexp(std::sqrt(moments.expected_squares / moments.count),
                                 2 - std::min(weight != weights_.end() ? weight->second.bits : 8, 7)));
}

void QuantizationNoise::follow(int index, Value::List inputs, const Value::List& outputs) {
  const Node& node = candidate_.graph().nodes[index];
  if (!use_def_.is_data(node)) {
    // A weight that is quantized as the model runs.
    if (operator_of(node).family != Family::fake_quantize && operator_of(node).family != Family::quantize &&
        std::ranges::none_of(node.inputs, [&](int id) { return moved_.contains(id); }))
      return;
  }
  const bool is_moved = move_operands(index, inputs);
  for (const int value_id : node.inputs) {
    if (use_def_.consumers(value_id).back() == index) moved_.erase(value_id);
  }
  if (operator_of(node).is(Operator::reads_shape)) return;
  const Value::List again = is_moved ? candidate_.run_node(index, inputs) : outputs;
  for (std::size_t k = 0; k < again.size(); ++k) {
    const auto* tensor = again[k].get_if<Tensor>();
    const std::optional<Tensor> rounded =
        tensor != nullptr && (k == 0 || tensor->size() > 1) ? move_result(index, inputs, *tensor) : std::nullopt;
    if (rounded || is_moved) moved_[node.outputs[k]] = rounded ? Value(*rounded) : again[k];
  }
}

}  // namespace twinrun
