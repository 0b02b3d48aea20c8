#include "verdict/effect.h"

#include <algorithm>
#include <cmath>

#include "compare/agreement.h"
#include "graph/evaluate.h"

namespace twinrun {
namespace {

constexpr double max_magnification = 64;
/// The magnified difference, as a share of the value, up to which its effect is taken to be linear.
constexpr double max_linear_share = 0.3;
/// Both runs share the reference's rounding errors, so an effect must be this many times larger than those.
constexpr double min_effect_ratio = 16;

/// `base + factor * (first - second)`, in `dtype`.
Tensor add_difference(const std::vector<double>& base, double factor, const Tensor& first, const Tensor& second,
                      DType dtype) {
  std::vector<double> values = to_doubles(first);
  const std::vector<double> subtracted = to_doubles(second);
  for (std::size_t k = 0; k < values.size(); ++k) {
    const double difference = values[k] == subtracted[k] ? 0 : values[k] - subtracted[k];
    values[k] = (base.empty() ? 0 : base[k]) + (factor * difference);
  }
  return from_doubles(dtype, second.shape(), values);
}

}  // namespace

bool reaches_outputs(Baseline& baseline, const TrialComparison& comparison, int value_id, const Tensor& actual,
                     const Tensor& expected) {
  const Moments local = moments_of(actual, expected);
  const double magnification =
      std::clamp(max_linear_share * std::sqrt(local.expected_squares / local.error_squares), 1.0, max_magnification);
  GraphInterpreter& reference = *baseline.interpreter();
  const Outcome outcome =
      evaluate(reference, baseline.trial().inputs, [&](int node, const Value::List& /*inputs*/, Value::List& outputs) {
        for (std::size_t k = 0; k < outputs.size(); ++k) {
          if (reference.graph().nodes[node].outputs[k] != value_id) continue;
          const Tensor own = outputs[k].get<Tensor>();
          outputs[k] = add_difference(to_doubles(own), magnification, actual, expected, own.dtype()).to(own.device());
        }
      });
  const auto moved = baseline.pair_results(outcome) | std::ranges::to<std::map>();
  return std::ranges::any_of(comparison.outputs, [&](const TrialComparison::Output& output) {
    if (output.actual_result < 0 || !moved.contains(output.result)) return false;
    const Tensor exact = *as_tensor(baseline.get_result(output.result).value);
    if (is_exact(exact.dtype()) || moved.at(output.result).shape() != exact.shape()) return false;
    const DType dtype = is_complex(exact.dtype()) ? DType::complex128 : DType::float64;
    const Moments sums =
        moments_of(add_difference({}, 1, *as_tensor(comparison.results[output.actual_result].value), exact, dtype),
                   add_difference({}, 1 / magnification, moved.at(output.result), exact, dtype));
    const bool is_clear = std::pow(magnification / min_effect_ratio, 2) * sums.expected_squares > sums.actual_squares;
    const double standard_error = std::sqrt(sums.actual_squares / sums.expected_squares / sums.count);
    return is_clear && std::abs(sums.gain() - 1) < 0.4 && 6 * standard_error < sums.gain();
  });
}

}  // namespace twinrun
