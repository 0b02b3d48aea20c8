#include "tolerance/bound_estimator.h"

#include "tolerance/baseline.h"
#include "tolerance/perturber.h"

namespace twinrun {

BoundEstimator::BoundEstimator(Baseline& baseline, std::optional<DType> precision, int weight_bits)
    : baseline_(baseline),
      precision_(precision),
      weight_bits_(weight_bits),
      is_low_precision_(precision && (is_low_precision(*precision) || precision == DType::int8)) {
  if (baseline.is_recorded()) return;
  const Reference& reference = baseline.reference();
  using enum Run;
  schedule_ = {last_bit, float64, nodes, nodes_by_value, last_bit, nodes};
  if (is_low_precision_) schedule_ = {nodes, nodes_by_value, float64, nodes, nodes_by_value, nodes_by_value};
  if (precision == DType::int8) schedule_ = {nodes, nodes, nodes, nodes};
  if (!reference.is_large() && precision != DType::int8)
    schedule_.insert(schedule_.end(), {last_bit, nodes, last_bit, nodes_by_value});
  if (reference.is_discontinuous()) schedule_.insert(schedule_.end(), reference.is_large() ? 8 : 12, magnified);
}

ErrorBound& BoundEstimator::get_bound(std::size_t result) {
  if (const auto found = bounds_.find(result); found != bounds_.end()) return found->second;
  ErrorBound& bound =
      bounds_.try_emplace(result, *as_tensor(baseline_.get_result(result).value), precision_).first->second;
  // Most trials of a costly model then need no run of their own.
  Baseline* example = baseline_.get_example();
  if (example != nullptr && !baseline_.is_recorded() && !baseline_.reference().is_small() &&
      as_tensor(example->get_result(result).value))
    bound.borrow(example->get_estimator(precision_, weight_bits_).get_bound(result));
  return bound;
}

std::optional<Outcome> BoundEstimator::execute(Run run, std::uint64_t seed, double gain) {
  Reference& reference = baseline_.reference();
  Trial trial = baseline_.trial();
  if (run == Run::float64) {
    Executable* model = precision_ && !is_low_precision_ ? nullptr : reference.get_float64_model();
    if (model == nullptr) return std::nullopt;
    return get_or_throw(perform(*model, trial, reference.timeout())).outcome;
  }
  const bool uses_nodes = run != Run::last_bit || is_low_precision_;
  const InterpreterPtr interpreter = uses_nodes ? baseline_.interpreter() : nullptr;
  Perturber perturber({seed, precision_, gain, run == Run::nodes_by_value, weight_bits_});
  for (std::size_t k = 0; k < trial.inputs.size(); ++k) {
    // Both sides get a low-precision input exactly, so it only stands in for nodes that cannot be perturbed.
    const bool is_shared = interpreter && is_low_precision(trial.inputs[k].dtype());
    if (!is_shared && (precision_ || !reference.is_decisive(k))) trial.inputs[k] = perturber.input(trial.inputs[k]);
  }
  if (!interpreter) {
    Outcome outcome = get_or_throw(perform(reference.runner(), trial, reference.timeout())).outcome;
    if (outcome.inputs_after.empty()) outcome.inputs_after = trial.inputs;
    return outcome;
  }
  const Graph& graph = interpreter->graph();
  Outcome outcome =
      evaluate(*interpreter, trial.inputs, [&](int node, const Value::List& inputs, Value::List& outputs) {
        perturber.node(*interpreter, node, inputs, outputs);
      });
  if (perturber.roughest_node() >= 0) roughest_node_ = graph.nodes[perturber.roughest_node()];
  return outcome;
}

void BoundEstimator::widen(std::size_t result, const Tensor& perturbed, Run run) {
  ErrorBound& bound = get_bound(result);
  if (perturbed.shape() != bound.expected().shape()) return baseline_.add_unstable_shape(result);
  const bool is_close = bound.is_close(perturbed);
  // A float64 model that is far off has computed something else, with other random numbers or another epsilon.
  if (run == Run::float64 && (real_part(perturbed.dtype()) != DType::float64 || !is_close)) return;
  // What the reference changes from one call to the next is no rounding.
  if ((!is_close || is_low_precision_) && !baseline_.is_repeatable(result)) return;
  if (run == Run::magnified) return bound.widen_elements(perturbed, 2);
  const double margin = run <= Run::float64 && !precision_ ? last_bit_margin : perturbation_margin;
  bound.widen_elements(perturbed, margin);
  bound.widen_overall(perturbed, {margin, is_low_precision_ ? low_precision_rms_margin : margin});
  if (next_ <= 2) own_noise_[result] = bound.noise();
}

bool BoundEstimator::refine(double excess) {
  // Once each kind of run has been made, another of the same kind cannot close a wide gap, unless something flips.
  constexpr std::size_t first_repeat = 3;
  constexpr double max_closable_excess = 16;
  if (next_ >= first_repeat && excess > max_closable_excess && !baseline_.reference().is_small()) {
    while (next_ < schedule_.size() && schedule_[next_] != Run::magnified) ++next_;
  }
  if (next_ == schedule_.size()) return false;
  const std::size_t number = next_++;
  const Run run = schedule_[number];
  // Magnified errors come in mirrored pairs, so that one of the two flips each near tie.
  const bool is_magnified = run == Run::magnified;
  const double gain = is_magnified ? (number % 2 == 0 ? perturbation_margin : -perturbation_margin) : 1;
  const std::uint64_t seed = baseline_.trial().seed + (is_magnified ? 100 + (number / 2) : number);
  // A run that fails widens nothing, which can only make the verdict stricter.
  const std::optional<Outcome> outcome = try_run([&] { return execute(run, seed, gain); }).value_or(std::nullopt);
  if (!outcome) return true;
  for (const auto& [result, perturbed] : baseline_.pair_results(*outcome)) widen(result, perturbed, run);
  return true;
}

void BoundEstimator::complete() {
  while (refine(1)) {
  }
}

double BoundEstimator::get_own_noise(std::size_t result) {
  return own_noise_.contains(result) ? own_noise_.at(result) : get_bound(result).noise();
}

}  // namespace twinrun
