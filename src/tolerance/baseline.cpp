#include "tolerance/baseline.h"

#include <algorithm>

#include "graph/evaluate.h"

namespace twinrun {

Baseline::Baseline(Reference& reference, const Trial& trial, double timeout)
    : Baseline(reference, trial, get_or_throw(perform(reference.runner(), trial, timeout))) {}

Baseline::Baseline(Reference& reference, Trial trial, Observation observation, std::shared_ptr<Baseline> example)
    : reference_(reference),
      trial_(std::move(trial)),
      observation_(std::move(observation)),
      results_(results_of(observation_.outcome, trial_.inputs)) {
  if (const auto* state = observation_.outcome.state.get_if<Value::Map>()) {
    for (const auto& [name, value] : state->entries) state_.push_back({name, value});
  }
  if (!example || example->results_.size() != results_.size() || example->state_.size() != state_.size()) return;
  example_ = std::move(example);
  const auto is_equal = [](const Leaf& a, const Leaf& b) {
    const auto* first = a.value.get_if<Tensor>();
    return first != nullptr && b.value.get_if<Tensor>() != nullptr && identical(*first, b.value.get<Tensor>());
  };
  repeats_example_ = state_.empty() && trial_.sample == 0 && !trial_.history.empty() &&
                     std::ranges::equal(trial_.inputs, example_->trial_.inputs, identical) &&
                     std::ranges::equal(results_, example_->results_, is_equal);
}

void Baseline::set_properties(Properties properties) {
  properties_ = std::move(properties);
  interpreter_ = nullptr;
  repeats_example_ = false;
  is_recorded_ = has_tested_seed_ = has_repeated_ = true;
}

const Baseline::Properties& Baseline::complete_properties() {
  if (repeats_example_) return example_->complete_properties();
  // A reference that ignores the seed in a second run is repeatable too.
  if (is_random(0) || !properties_.random_results.empty()) is_repeatable(0);
  for (const WaiverKind kind : witnessed_waiver_kinds) get_waivers(kind);
  return properties_;
}

const Leaf& Baseline::get_result(std::size_t result) const {
  return result < results_.size() ? results_[result] : state_.at(result - results_.size());
}

const std::vector<std::size_t>& Baseline::list_compared_results() {
  if (compared_results_) return *compared_results_;
  std::vector<std::size_t>& compared = compared_results_.emplace();
  const std::size_t output_count = results_.size() - trial_.inputs.size();
  for (std::size_t k = 0; k < results_.size() + state_.size(); ++k) {
    const std::optional<Tensor> tensor = as_tensor(get_result(k).value);
    const bool is_input = output_count <= k && k < results_.size();
    if (tensor && !(is_input && identical(*tensor, trial_.inputs[k - output_count]))) compared.push_back(k);
  }
  return compared;
}

std::vector<std::pair<std::size_t, Tensor>> Baseline::pair_results(const Outcome& outcome) {
  const std::vector<Leaf> others = results_of(outcome, trial_.inputs);
  std::vector<std::pair<std::size_t, Tensor>> pairs;
  if (others.size() != results_.size()) return pairs;
  for (const std::size_t k : list_compared_results()) {
    if (const auto tensor = as_tensor(k < others.size() ? others[k].value : outcome.state[get_result(k).path]))
      pairs.emplace_back(k, *tensor);
  }
  return pairs;
}

const InterpreterPtr& Baseline::interpreter() {
  if (interpreter_) return *interpreter_;
  // A run through nodes that compute something else would pass for noise, and hide any fault.
  const auto agrees = [](const Leaf& replayed, const Leaf& real) {
    const auto* actual = replayed.value.get_if<Tensor>();
    const auto* expected = real.value.get_if<Tensor>();
    return expected == nullptr ||
           (actual != nullptr && actual->shape() == expected->shape() && ErrorBound(*expected, {}).is_close(*actual));
  };
  for (const bool decomposes : {true, false}) {
    const InterpreterPtr found =
        create_trial_interpreter(reference_.runner(), trial_, decomposes, reference_.timeout()).value_or(nullptr);
    if (!found) continue;
    if (!found->can_replay()) break;
    const auto replays = [&] {
      return std::ranges::equal(results_of(evaluate(*found, trial_.inputs, nullptr), trial_.inputs), results_, agrees);
    };
    if (!found->is_recording() || try_run(replays).value_or(false)) return interpreter_.emplace(found);
  }
  return interpreter_.emplace();
}

BoundEstimator& Baseline::get_estimator(std::optional<DType> precision, int weight_bits) {
  if (precision != DType::int8) weight_bits = 8;
  if (repeats_example_) return example_->get_estimator(precision, weight_bits);
  return estimators_.try_emplace({precision, weight_bits}, *this, precision, weight_bits).first->second;
}

const WaiverTable& Baseline::get_waivers(WaiverKind kind) {
  if (repeats_example_) return example_->get_waivers(kind);
  const auto [entry, is_new] = properties_.waivers.try_emplace(kind);
  if (is_new && !is_recorded_) entry->second = find_waivers(*this, kind);
  return entry->second;
}

std::set<std::size_t> Baseline::find_changing_results(std::uint64_t seed) {
  Trial other = trial_;
  other.seed = seed;
  std::set<std::size_t> changing;
  const Result<Observation> again = perform(reference_.runner(), other, reference_.timeout());
  if (!again) return changing;
  for (const auto& [result, tensor] : pair_results(again->outcome)) {
    const ErrorBound bound(*as_tensor(get_result(result).value), {});
    const double ulps = is_low_precision(tensor.dtype()) ? 4 : 256;
    if (tensor.shape() != bound.expected().shape() ||
        measure(tensor, bound.expected(), {0, ulps * bound.noise(), true}).mismatches > 0)
      changing.insert(result);
  }
  return changing;
}

bool Baseline::is_random(std::size_t result) {
  if (repeats_example_) return example_->is_random(result);
  if (!std::exchange(has_tested_seed_, true)) properties_.random_results = find_changing_results(~trial_.seed);
  return properties_.random_results.contains(result);
}

bool Baseline::is_repeatable(std::size_t result) {
  if (repeats_example_) return example_->is_repeatable(result);
  if (!std::exchange(has_repeated_, true)) properties_.unrepeatable_results = find_changing_results(trial_.seed);
  return !properties_.unrepeatable_results.contains(result);
}

bool Baseline::has_unstable_shape(std::size_t result) const {
  return repeats_example_ ? example_->has_unstable_shape(result) : properties_.unstable_shapes.contains(result);
}

}  // namespace twinrun
