#include "tolerance/perturber.h"

#include <algorithm>
#include <cmath>

#include "graph/operators.h"
#include "tensor/elementwise.h"
#include "tensor/layout.h"
#include "tolerance/error_bound.h"
#include "tolerance/perturb_kernel.h"
#include "tolerance/trial.h"
#include "twinrun/compare.h"

namespace twinrun {

template <class Real, class Bits>
Tensor Perturber::apply_as(const Tensor& tensor, const Amplitude& amplitude) {
  const DType dtype = tensor.dtype();
  const DType working = sizeof(Real) == 8 ? DType::float64 : DType::float32;
  const DType stored =
      options_.precision && epsilon(*options_.precision) > epsilon(dtype) ? *options_.precision : dtype;
  const bool is_low_precision = epsilon(stored) > epsilon(DType::float32);
  // A result is computed in the working type, and rounded once more when it is stored.
  const bool rounds_again = epsilon(stored) > epsilon(working);
  const double relative = amplitude.relative + (rounds_again ? epsilon(stored) / 2 : 0);
  const double absolute = amplitude.absolute + (rounds_again ? tiniest(stored) / 2 : 0);
  // A result is evidently exact if it would fit in two thirds of the digits that it is stored in. So is zero, which
  // comes from a mask or a product with zero, unless the error is an absolute one.
  const int spare_bits = -std::ilogb(epsilon(working)) + (2 * std::ilogb(epsilon(stored)) / 3);
  const auto scale = [&](double error) { return static_cast<Real>(error * options_.gain); };
  const PerturbKernel<Real, Bits> kernel{
      .seed = static_cast<unsigned>(random_.bits()),
      .by_value = options_.by_value ? ~0U : 0,
      .relative = scale(relative),
      .absolute = scale(absolute),
      .extra_scale = scale(amplitude.extra_scale),
      .common = scale(random_.uniform(-0.25, 0.25) * epsilon(is_low_precision ? working : stored)),
      .least = tensor.size() < 8 ? Real{0.5} : 0,  // A few draws could all be small by chance.
      .highest = static_cast<Real>(highest(dtype)),
      .exact_mask = amplitude.spare_exact ? (Bits{1} << spare_bits) - 1 : ~Bits{0} >> 1,
      .moves_exact = amplitude.absolute > 0 && !amplitude.spare_exact};
  if (!amplitude.extra) return map_elements(kernel, dtype, tensor.shape(), tensor.device(), tensor);
  return map_elements(kernel, dtype, tensor.shape(), tensor.device(), tensor, *amplitude.extra);
}

Tensor Perturber::apply(const Tensor& tensor, const Amplitude& amplitude) {
  if (real_part(tensor.dtype()) == DType::float64) return apply_as<double, unsigned long long>(tensor, amplitude);
  return apply_as<float, unsigned>(tensor, amplitude);
}

Tensor Perturber::input(const Tensor& tensor) {
  if (is_exact(tensor.dtype())) return tensor;
  return match_layout(apply(tensor, {std::min(epsilon(tensor.dtype()), epsilon(DType::float32))}), tensor);
}

void Perturber::node(const Graph& graph, int number, const Value::List& inputs, Value::List& outputs) {
  const Node& node = graph.nodes[number];
  if (operator_of(node).rounding == Rounding::exact) return;
  for (Value& value : outputs) {
    const auto* output = value.get_if<Tensor>();
    if (output == nullptr || is_exact(output->dtype()) || output->size() == 0) continue;
    const Tensor real = output->as_real();
    const Amplitude amplitude = amplitude_of(graph, node, inputs, real);
    double roughness = amplitude.relative;
    if (amplitude.extra && operator_of(node).rounding != Rounding::gated) {
      const double worst = measure(*amplitude.extra, *amplitude.extra, {0, 0, true}).max_expected;
      roughness += worst / std::max(measure(real, real, {0, 0, true}).max_expected, worst);
    }
    if (roughness > roughest_) {
      roughest_ = roughness;
      roughest_node_ = number;
    }
    value = apply(*output, amplitude);
  }
}

Tensor Perturber::quantize(const Tensor& tensor, double level_count) {
  if (is_exact(tensor.dtype()) || tensor.size() == 0) return tensor;
  const double largest = measure(tensor, tensor, {0, 0, true}).max_expected;
  return is_sentinel(-largest) ? tensor : apply(tensor, {.absolute = largest / level_count});
}

void Perturber::node(GraphInterpreter& interpreter, int number, const Value::List& inputs, Value::List& outputs) {
  const Graph& graph = interpreter.graph();
  if (options_.precision != DType::int8) return node(graph, number, inputs, outputs);
  // Of 8 bits, quantizers often use 7, so that sums of products do not saturate.
  constexpr double activation_levels = 127;
  const double weight_levels = options_.weight_bits >= 8 ? 127 : std::ldexp(1, options_.weight_bits) - 2;
  if (!use_def_) use_def_ = std::make_shared<UseDefIndex>(graph);
  const Node& current = graph.nodes[number];
  const Operator op = operator_of(current);
  if (!use_def_->is_data(current) || op.is(Operator::moves | Operator::reads_shape)) return;
  if (op.rounding == Rounding::product || op.is(Operator::looks_up)) {
    Value::List operands = inputs;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      const std::optional<Tensor> tensor =
          as_tensor(operands[k].is_none() ? interpreter.constant(current.inputs[k]) : operands[k]);
      if (tensor && tensor->rank() > 1)
        operands[k] = quantize(*tensor, use_def_->is_data(current.inputs[k]) ? activation_levels : weight_levels);
    }
    outputs = interpreter.run_node(number, operands);
  }
  for (Value& value : outputs) {
    if (const auto* output = value.get_if<Tensor>()) value = quantize(*output, activation_levels);
  }
}

}  // namespace twinrun
