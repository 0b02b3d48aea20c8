#include "verdict/trial_comparison.h"

#include <algorithm>

#include "base/text.h"
#include "signature/outputs.h"
#include "verdict/value_comparison.h"

namespace twinrun {
namespace {

using Kind = Finding::Kind;

/// Whether an input is empty and leaves the reference nothing to compute from. An empty cache leaves the other inputs.
bool is_empty_call(const Baseline& baseline) {
  const Inputs& inputs = baseline.trial().inputs;
  const auto is_empty = [](const Tensor& tensor) { return tensor.size() == 0; };
  const auto holds_numbers = [](const Leaf& leaf) {
    const std::optional<Tensor> tensor = as_tensor(leaf.value);
    return tensor && measure(*tensor, *tensor, {0, 0, true}).expected_nans < tensor->size();
  };
  return std::ranges::any_of(inputs, is_empty) &&
         (std::ranges::all_of(inputs, is_empty) ||
          std::ranges::none_of(flatten(baseline.observation().outcome.outputs), holds_numbers));
}

class TrialComparer {
 public:
  TrialComparer(Baseline& baseline, Executable& candidate, const TolerancePolicy& policy)
      : baseline_(baseline), trial_(baseline.trial()), candidate_(candidate), policy_(policy) {}

  TrialComparison run() {
    if (const Result<Observation> seen = perform(candidate_, trial_, baseline_.reference().timeout())) {
      compare_observation(*seen);
    } else {
      add_failure(seen.error());
    }
    const auto waived = std::ranges::stable_partition(
        result_.mismatches, [](const Mismatch& mismatch) { return mismatch.waiver == WaiverKind::none; });
    if (policy_.drops_waived) result_.mismatches.erase(waived.begin(), waived.end());
    return std::move(result_);
  }

 private:
  bool allows_waivers() const { return policy_.allows_waivers && !policy_.exact; }

  void add_failure(const ModelError& error) {
    using enum ModelError::Kind;
    const std::string message = summarize_error(error.what());
    const bool is_outside_domain = (error.kind == refused && !trial_.is(Trial::given | Trial::declared_shape)) ||
                                   (error.kind == raised && trial_.is(Trial::undeclared));
    if (error.kind == absent || is_outside_domain || error.kind == out_of_memory) {
      result_.refusal = ModelError(error.kind, message);
    } else if (error.kind == leaked) {
      result_.mismatches.push_back({Kind::leak, "the candidate leaks memory: " + message});
    } else if (error.kind == crashed || error.kind == hung) {
      result_.mismatches.push_back(
          {Kind::crash, text("the candidate {}: {}", error.kind == hung ? "hangs" : "crashes", error.what())});
      result_.mismatches.back().hangs = error.kind == hung;
    } else {
      result_.mismatches.emplace_back(Kind::error, "only the candidate raises: " + message).waiver = find_call_waiver();
    }
  }

  /// A candidate may reject a call for which the reference has no defined result either.
  WaiverKind find_call_waiver() {
    if (!allows_waivers() || trial_.is(Trial::given) || !trial_.is(Trial::special)) return WaiverKind::none;
    if (is_empty_call(baseline_)) return WaiverKind::empty_input;
    for (const std::size_t result : baseline_.list_compared_results()) {
      const Tensor expected = *as_tensor(baseline_.get_result(result).value);
      if (measure(expected, expected, {0, 0, true}).expected_nans > 0) return WaiverKind::non_finite_reference;
    }
    for (const WaiverKind kind : {WaiverKind::unspecified_nan, WaiverKind::overflow}) {
      if (!baseline_.get_waivers(kind).empty()) return kind;
    }
    return WaiverKind::none;
  }

  WaiverKind find_shape_waiver(std::size_t result, const Tensor& actual) {
    if (!allows_waivers()) return WaiverKind::none;
    const Tensor expected = *as_tensor(baseline_.get_result(result).value);
    if (!trial_.is(Trial::given) && is_empty_call(baseline_)) return WaiverKind::empty_input;
    if (actual.rank() != expected.rank() || !baseline_.reference().is_discontinuous()) return WaiverKind::none;
    for (const WaiverKind kind : witnessed_waiver_kinds) {
      const WaiverTable& table = baseline_.get_waivers(kind);
      if (table.contains(result) && table.at(result).covers_shape) return kind;
    }
    if (trial_.is(Trial::given)) return WaiverKind::none;
    baseline_.get_estimator(policy_.precision, policy_.weight_bits).complete();
    return baseline_.has_unstable_shape(result) ? WaiverKind::tie : WaiverKind::none;
  }

  void compare_observation(const Observation& seen) {
    result_.results = results_of(seen.outcome, trial_.inputs);
    result_.has_changed_state = seen.outcome.has_changed_state;
    result_.fallback = seen.outcome.fallback;
    if (!seen.outcome.memory_error.empty())
      result_.mismatches.push_back({Kind::memory, "the candidate " + seen.outcome.memory_error});
    std::string problem;
    for (const OutputPair& pair :
         pair_outputs(baseline_.observation().outcome.outputs, baseline_.reference().runner().description(),
                      seen.outcome.outputs, candidate_.description(), policy_.outputs, problem))
      compare_output(pair);
    if (!problem.empty()) {
      const bool is_empty = allows_waivers() && !trial_.is(Trial::given) && is_empty_call(baseline_);
      result_.mismatches.emplace_back(Kind::structure, problem).waiver =
          is_empty ? WaiverKind::empty_input : WaiverKind::none;
    }
    for (std::size_t k = 0; k < trial_.inputs.size(); ++k) compare_input(k);
    if (policy_.outputs.empty()) compare_state(seen.outcome.state);
    if (seen.overwrites && !baseline_.observation().overwrites)
      result_.mismatches.push_back(
          {Kind::state, "a later call of the candidate overwrites the output of an earlier one"});
  }

  Mismatch& add_mismatch(Kind kind, const OutputPair& pair, std::string message) {
    return result_.mismatches.emplace_back(kind, std::move(message), pair.name, pair.expected, pair.actual);
  }

  /// Whether a result of the reference holds random numbers that the candidate cannot be expected to draw too.
  bool has_own_random_numbers(std::size_t result, int actual_result) {
    // Two seeds can give one result by chance, as when a sample is drawn from a peaked distribution.
    Baseline* example = baseline_.get_example();
    if (!baseline_.is_random(result) && (example == nullptr || !example->is_random(result))) return false;
    if (!candidate_.description().shares_random_state ||
        !baseline_.reference().runner().description().shares_random_state || !baseline_.is_repeatable(result))
      return true;
    const Result<Observation> again = perform(candidate_, trial_, baseline_.reference().timeout());
    if (!again || actual_result < 0) return false;
    const std::vector<Leaf> results = results_of(again->outcome, trial_.inputs);
    return results.size() == result_.results.size() &&
           compare(results[actual_result].value, result_.results[actual_result].value,
                   {.rtol = 1e-3, .equal_nan = true})
                   .verdict == Verdict::differs;
  }

  /// The same, for the price of one run in each check of a model that draws none.
  bool is_known_random(std::size_t result, int actual_result) {
    Baseline* example = baseline_.get_example();
    return (example == nullptr || example->is_random(result)) && has_own_random_numbers(result, actual_result);
  }

  /// Adds a mismatch, unless random numbers explain it. Then the output is untested.
  void add_unless_random(TrialComparison::Output& output, Mismatch mismatch) {
    const bool is_random = mismatch.waiver == WaiverKind::none
                               ? has_own_random_numbers(output.result, output.actual_result)
                               : is_known_random(output.result, output.actual_result);
    if (!is_random) {
      result_.mismatches.push_back(std::move(mismatch));
      return;
    }
    const std::string& remedy = candidate_.description().random_state_remedy;
    output.weakness = TrialComparison::Weakness::random;
    if (!baseline_.is_repeatable(output.result)) {
      output.weakness_reason =
          "changes from one call of the reference to the next, whatever the seed. Make the random numbers an input, or "
          "give inputs that switch them off";
    } else {
      output.weakness_reason =
          "depends on random numbers, as dropout does in training mode, and the two sides cannot share the random "
          "state. " +
          (remedy.empty() ? "Call eval() on the model before converting and checking it" : remedy);
    }
  }

  void compare_output(const OutputPair& pair) {
    const std::string subject = text("output \"{}\"", pair.name);
    const Value& expected_leaf = baseline_.results()[pair.expected].value;
    const Value& actual_leaf = result_.results[pair.actual].value;
    const std::optional<Tensor> expected = as_tensor(expected_leaf);
    std::optional<Tensor> actual = as_tensor(actual_leaf);
    const auto result = static_cast<std::size_t>(pair.expected);
    if (!expected || !actual) {
      const Verdict verdict = compare(scalar_to_tensor(actual_leaf), scalar_to_tensor(expected_leaf)).verdict;
      if (verdict == Verdict::same) result_.outputs.push_back({pair.name, result});
      if (verdict == Verdict::differs)
        add_mismatch(Kind::structure, pair,
                     text("{} is {} instead of {}", subject, describe(actual_leaf), describe(expected_leaf)));
      return;
    }
    if (is_complex(expected->dtype()) && candidate_.description().flat_outputs &&
        actual->shape() == expected->as_real().shape() && actual->dtype() == real_part(expected->dtype()))
      actual = from_doubles(expected->dtype(), expected->shape(), to_doubles(*actual));
    const bool is_number = expected_leaf.get_if<Tensor>() == nullptr || actual_leaf.get_if<Tensor>() == nullptr;
    const bool dtype_fits = actual->dtype() == expected->dtype() ||
                            (actual->dtype() == policy_.precision && !is_exact(expected->dtype())) ||
                            (is_number && is_exact(actual->dtype()) == is_exact(expected->dtype()));
    if (actual->shape() != expected->shape()) {
      Mismatch mismatch{
          Kind::shape,
          text("{} has shape [{}] instead of [{}]", subject, join(actual->shape()), join(expected->shape())), pair.name,
          pair.expected, pair.actual};
      if (!is_known_random(result, pair.actual)) mismatch.waiver = find_shape_waiver(result, *actual);
      TrialComparison::Output output{pair.name, result, pair.actual};
      output.weakness = TrialComparison::Weakness::mostly_waived;
      output.weakness_reason = text("has another shape, which is waived ({})", name(mismatch.waiver));
      add_unless_random(output, std::move(mismatch));
      output.actual_result = -1;
      result_.outputs.push_back(std::move(output));
    } else if (!dtype_fits) {
      add_mismatch(Kind::dtype, pair,
                   text("{} is {} instead of {}", subject, name(actual->dtype()), name(expected->dtype())));
    } else if (expected->size() == 0) {
      result_.empty_outputs.push_back(pair.name);
    } else {
      const auto is_random = [&] { return is_known_random(result, pair.actual); };
      ValueComparison found =
          compare_values(baseline_, {pair.name, subject, result, pair.actual, *actual, is_random}, policy_);
      if (found.mismatch) add_unless_random(found.output, std::move(*found.mismatch));
      result_.outputs.push_back(std::move(found.output));
    }
  }

  /// Compares what a call changed beside its outputs.
  void compare_side_effect(Kind kind, const ResultPair& pair) {
    ValueComparison found = compare_values(baseline_, pair, policy_);
    if (!found.mismatch) return;
    found.mismatch->kind = kind;
    if (pair.actual_result < 0) found.mismatch->expected_result = -1;
    add_unless_random(found.output, std::move(*found.mismatch));
    if (found.output.weakness == TrialComparison::Weakness::random) result_.outputs.push_back(std::move(found.output));
  }

  void compare_input(std::size_t k) {
    const auto get_index = [&](const std::vector<Leaf>& results) {
      return static_cast<int>(results.size() - trial_.inputs.size() + k);
    };
    const std::vector<std::string>& names = baseline_.reference().input_names;
    const OutputPair pair{k < names.size() ? names[k] : text("{}", k), get_index(baseline_.results()),
                          get_index(result_.results)};
    const auto& expected = baseline_.results()[pair.expected].value.get<Tensor>();
    const auto& actual = result_.results[pair.actual].value.get<Tensor>();
    if (identical(expected, actual)) return;
    const bool by_reference = !identical(expected, trial_.inputs[k]);
    // A low-precision model gets the inputs rounded to its type.
    const Tensor given = cast(trial_.inputs[k], actual.dtype());
    const bool by_candidate = actual.shape() != given.shape() || measure(actual, given, {0, 0, true}).mismatches > 0;
    if (by_reference && by_candidate && expected.shape() == actual.shape()) {
      compare_side_effect(Kind::mutation, {pair.name, text("input \"{}\", after the call,", pair.name),
                                           static_cast<std::size_t>(pair.expected), pair.actual, actual});
    } else if (by_reference || by_candidate) {
      add_mismatch(Kind::mutation, pair,
                   text("the {} changes its input \"{}\" in place, and the {} does not",
                        by_reference ? "reference" : "candidate", pair.name, by_reference ? "candidate" : "reference"));
    }
  }

  /// Only state that both sides hold under one name can be compared directly. The rest shows in later calls.
  void compare_state(const Value& state) {
    const auto add_one_sided = [&](const std::string& name, bool by_reference) {
      const Description& other = by_reference ? candidate_.description() : baseline_.reference().runner().description();
      if (!std::ranges::contains(other.state_names, name)) return;
      result_.mismatches.push_back(
          {Kind::state,
           text("the {} updates \"{}\", and the {} does not", by_reference ? "reference" : "candidate", name,
                by_reference ? "candidate" : "reference"),
           name});
    };
    const std::vector<Leaf>& expected = baseline_.get_state();
    for (std::size_t k = 0; k < expected.size(); ++k) {
      const std::string& name = expected[k].path;
      const auto* actual = state[name].get_if<Tensor>();
      if (actual == nullptr) {
        add_one_sided(name, true);
      } else if (const Shape& shape = expected[k].value.get<Tensor>().shape(); actual->shape() != shape) {
        result_.mismatches.push_back(
            {Kind::state, text("state \"{}\" has shape [{}] instead of [{}]", name, join(actual->shape()), join(shape)),
             name});
      } else if (actual->size() > 0) {
        compare_side_effect(Kind::state, {name, text("state \"{}\", after the call,", name),
                                          baseline_.results().size() + k, -1, *actual});
      }
    }
    if (state.is_none()) return;
    for (const auto& [name, value] : state.get<Value::Map>().entries) {
      if (baseline_.observation().outcome.state[name].is_none()) add_one_sided(name, false);
    }
  }

  Baseline& baseline_;
  const Trial& trial_;
  Executable& candidate_;
  const TolerancePolicy& policy_;
  TrialComparison result_;
};

}  // namespace

TrialComparison compare_trial(Baseline& baseline, Executable& candidate, const TolerancePolicy& policy) {
  return TrialComparer(baseline, candidate, policy).run();
}

}  // namespace twinrun
