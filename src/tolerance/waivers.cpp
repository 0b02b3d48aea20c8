#include "tolerance/waivers.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "compare/statistics.h"
#include "graph/evaluate.h"
#include "graph/operators.h"
#include "tolerance/baseline.h"
#include "tolerance/open_results.h"

namespace twinrun {
namespace {

/// The error that ill conditioning may cause, in multiples of what a run shows.
constexpr double condition_margin = 4;
/// A candidate may be as far from the exact result as the reference is, on either side.
constexpr double reference_error_margin = 2;

void add_bounds(WaiverTable& table, std::size_t result, const Tensor& expected, const std::vector<double>& bounds) {
  if (std::ranges::all_of(bounds, [](double bound) { return bound == 0; })) return;
  std::optional<Tensor>& known = table[result].bounds;
  known = merge_bounds(known, from_doubles(DType::float32, expected.as_real().shape(), bounds));
}

/// Waives the elements in which `outcome` differs from `base`, which is the same kind of run with nothing replaced.
void add_moved_elements(WaiverTable& table, WaiverKind kind, Baseline& baseline, const Outcome& base,
                        const Outcome& outcome) {
  const auto before = baseline.pair_results(base) | std::ranges::to<std::map>();
  for (const auto& [result, tensor] : baseline.pair_results(outcome)) {
    const Tensor expected = *as_tensor(baseline.get_result(result).value);
    if (tensor.shape() != expected.shape()) table[result].covers_shape = true;
    if (!before.contains(result) || before.at(result).shape() != expected.shape()) continue;
    // Once a shape has changed, no element is at its old index.
    std::vector<double> bounds(expected.as_real().size(), HUGE_VAL);
    if (tensor.shape() == expected.shape())
      std::ranges::transform(to_doubles(tensor), to_doubles(before.at(result)), bounds.begin(), gap);
    // These waive a finite error, so that a NaN in their place is still a fault.
    if ((kind == WaiverKind::ill_conditioning || kind == WaiverKind::empty_input) && !is_exact(expected.dtype())) {
      const double rms =
          tensor.shape() == expected.shape() ? measure(tensor, before.at(result), {0, HUGE_VAL, true}).rms_error() : 0;
      for (double& bound : bounds) bound = bound > 0 ? condition_margin * (bound + rms) : 0;
    } else {
      // Another order of the same terms moves a sum by rounding, which is no dependence.
      const double rounding = kind == WaiverKind::tie ? 16 * ErrorBound(expected, {}).noise() : 0;
      for (double& bound : bounds) bound = bound > (is_low_precision(expected.dtype()) ? 0 : rounding) ? HUGE_VAL : 0;
    }
    add_bounds(table, result, expected, bounds);
  }
}

/// For a reference whose nodes cannot be perturbed, bounds what its hidden operators could round.
void add_hidden_rounding(WaiverTable& table, Baseline& baseline) {
  // Terms that are nearly equal all round one way in a sum, and cancel in a variance.
  double equal_term_count = 0;
  for (const Tensor& input : baseline.trial().inputs) {
    if (is_exact(input.dtype()) || input.size() == 0) continue;
    const std::vector<double> values = to_doubles(input);
    const double sum = std::reduce(values.begin(), values.end());
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    const auto count = static_cast<double>(values.size());
    if (sum * sum / count > 0.95 * squares) equal_term_count = std::max(equal_term_count, count);
  }
  for (const std::size_t result : baseline.list_compared_results()) {
    const ErrorBound& bound = baseline.get_estimator({}).get_bound(result);
    const Tensor& expected = bound.expected();
    if (is_exact(expected.dtype()) || bound.signal() == 0) continue;
    const double unit = std::min(epsilon(expected.dtype()), epsilon(DType::float32));
    std::vector<double> values = to_doubles(expected);
    double signal = 0;
    for (const double value : values)
      signal = std::isfinite(value) && !is_sentinel(value) ? std::max(signal, std::abs(value)) : signal;
    // A layer such as ELU is accurate to a few ULPs of 1, however small its result.
    const Baseline* example = baseline.get_example();
    if (example != nullptr && baseline.reference().has_graph()) {
      if (const auto usual = as_tensor(example->get_result(result).value))
        signal = std::max(signal, std::min(ErrorBound(*usual, {}).signal(), 1.0));
    }
    const double condition = bound.noise() / (epsilon(expected.dtype()) * bound.signal());
    const double cancellation = equal_term_count > 0 ? std::min(condition * condition * unit, 0.05) * signal : 0;
    for (double& value : values) {
      const double magnitude = std::isfinite(value) ? std::abs(value) : 0;
      value = (saturation_ulps * unit * signal) + (std::min(equal_term_count * unit, 1e-3) * magnitude) + cancellation;
    }
    add_bounds(table, result, expected, values);
  }
}

/// Where the reference itself has lost its digits, as by cancellation, its float64 run is too far off to give a bound.
/// That this run computes the same function is shown by the example, on which the two agree.
void add_reference_errors(WaiverTable& table, Baseline& baseline) {
  Executable* wide = baseline.reference().get_float64_model();
  Baseline* example = baseline.get_example();
  if (wide == nullptr || example == nullptr || baseline.trial().is(Trial::typical)) return;
  const auto run = [&](Baseline& subject) {
    const Result<Observation> seen = perform(*wide, subject.trial(), subject.reference().timeout());
    return (seen ? subject.pair_results(seen->outcome) : decltype(subject.pair_results({})){}) |
           std::ranges::to<std::map>();
  };
  std::optional<std::map<std::size_t, Tensor>> usual;
  for (const auto& [result, exact] : run(baseline)) {
    const Tensor expected = *as_tensor(baseline.get_result(result).value);
    if (expected.dtype() != DType::float32 || exact.dtype() != DType::float64 || exact.shape() != expected.shape() ||
        ErrorBound(expected, {}).is_close(exact))
      continue;
    if (!usual) usual = run(*example);
    const ErrorBound on_example(*as_tensor(example->get_result(result).value), {});
    if (!usual->contains(result) || usual->at(result).shape() != on_example.expected().shape() ||
        !on_example.is_close(usual->at(result)))
      continue;
    std::vector<double> bounds = to_doubles(exact);
    std::ranges::transform(bounds, to_doubles(expected), bounds.begin(), [](double a, double b) {
      return std::isfinite(static_cast<float>(a - b)) ? reference_error_margin * std::abs(a - b) : 0;
    });
    add_bounds(table, result, expected, bounds);
  }
}

}  // namespace

std::string_view name(WaiverKind kind) {
  return std::array{"", "non-finite reference", "unspecified NaN", "tie", "overflow", "ill conditioning", "empty input"}
      [std::to_underlying(kind)];
}

Tensor merge_bounds(const std::optional<Tensor>& first, const Tensor& second) {
  if (!first) return second;
  std::vector<double> bounds = to_doubles(*first);
  std::ranges::transform(bounds, to_doubles(second), bounds.begin(), std::ranges::max);
  return from_doubles(second.dtype(), second.shape(), bounds);
}

WaiverTable find_waivers(Baseline& baseline, WaiverKind kind) {
  WaiverTable table;
  Reference& reference = baseline.reference();
  // On the user's own inputs, only the order of ties is open.
  if (kind == WaiverKind::tie ? reference.lacks_operators(Operator::open_order) : baseline.trial().is(Trial::given))
    return table;
  if (kind == WaiverKind::unspecified_nan && reference.lacks_operators(Operator::may_drop_nan)) return table;
  const InterpreterPtr& interpreter = baseline.interpreter();
  if (!interpreter && kind == WaiverKind::ill_conditioning) add_hidden_rounding(table, baseline);
  if (interpreter && kind == WaiverKind::ill_conditioning) add_reference_errors(table, baseline);

  const auto may_hide_sum = [](const Node& node) {
    const Rounding rounding = operator_of(node).rounding;
    return rounding == Rounding::normalising || rounding == Rounding::function;
  };
  if (kind == WaiverKind::ill_conditioning &&
      (!interpreter || std::ranges::none_of(interpreter->graph().nodes, may_hide_sum)))
    return table;

  const auto is_softmax = [](const Node& node) { return operator_of(node).family == Family::softmax; };
  if (kind == WaiverKind::empty_input && (!interpreter || std::ranges::none_of(interpreter->graph().nodes, is_softmax)))
    return table;

  // The nodes before the first one that leaves something open are the same in every run.
  std::optional<Evaluation> prefix;
  const auto may_be_open = [&](const Node& node) {
    if (kind == WaiverKind::ill_conditioning) return may_hide_sum(node);
    if (kind == WaiverKind::empty_input) return is_softmax(node);
    return operator_of(node).is(kind == WaiverKind::tie ? Operator::open_order : Operator::may_drop_nan);
  };
  const auto run_nodes = [&](const Inputs& inputs, const Hook& hook) {
    if (kind == WaiverKind::overflow) return evaluate(*interpreter, inputs, hook);
    if (!prefix) {
      Evaluation start(*interpreter, inputs);
      for (const Node& node : interpreter->graph().nodes) {
        if (may_be_open(node)) break;
        start.advance(nullptr);
      }
      prefix = std::move(start);
    }
    Evaluation run = *prefix;
    while (run.advance(hook)) {
    }
    return run.outcome();
  };

  std::optional<Outcome> base;
  const int variant_count = kind == WaiverKind::tie ? 12 : (kind == WaiverKind::unspecified_nan ? 5 : 3);
  for (int variant = 0; variant < variant_count; ++variant) {
    Trial trial = baseline.trial();
    bool is_replaced = false;
    // Without nodes, what depends on an input's NaN is all that can be told.
    if (trial.is(Trial::special) &&
        (kind == WaiverKind::overflow || (kind == WaiverKind::unspecified_nan && !interpreter))) {
      for (Tensor& input : trial.inputs) {
        const std::optional<Tensor> replaced = replace_open_elements(kind, variant, input);
        if (replaced) input = *replaced;
        is_replaced |= replaced.has_value();
      }
    }
    if (!interpreter && !is_replaced) break;
    const Result<Outcome> outcome = try_run([&] {
      if (!interpreter) return get_or_throw(perform(reference.runner(), trial, reference.timeout())).outcome;
      return run_nodes(trial.inputs, [&](int node, const Value::List& inputs, Value::List& outputs) {
        is_replaced |= replace_open_results(kind, variant, *interpreter, node, inputs, outputs);
      });
    });
    if (!is_replaced) break;
    if (!base) {
      base = interpreter ? try_run([&] { return run_nodes(baseline.trial().inputs, nullptr); }).value_or({})
                         : baseline.observation().outcome;
    }
    if (outcome) add_moved_elements(table, kind, baseline, *base, *outcome);
  }
  // A float that is finite despite NaN may have been imputed on purpose, which only the nodes could rule out.
  if (kind == WaiverKind::unspecified_nan && !interpreter)
    std::erase_if(table, [&](const auto& entry) {
      return !is_exact(as_tensor(baseline.get_result(entry.first).value)->dtype());
    });
  return table;
}

}  // namespace twinrun
