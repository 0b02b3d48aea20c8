#include "check/output_goals.h"

#include "base/text.h"
#include "signature/outputs.h"

namespace twinrun {
namespace {

using Weakness = TrialComparison::Weakness;

bool is_uniform(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end();
}

/// Whether an element has moved by more than `bound`, which is taken relative to the largest element. A masked logit
/// then hides no movement beside it.
bool has_moved(const Tensor& tensor, const Tensor& on_example, double bound) {
  const Statistics found = measure(tensor, on_example, {0, bound, true});
  if (found.max_absolute > bound) return true;
  if (found.max_expected <= 1) return false;
  const Statistics relative =
      measure(tensor, on_example, {bound / found.max_expected, bound / found.max_expected, true});
  return relative.mismatches > relative.nonfinite_mismatches;
}

}  // namespace

void OutputGoals::observe(Baseline& baseline, const TrialComparison& comparison) {
  const Trial& trial = baseline.trial();
  const bool is_example = !std::exchange(has_example_, true);
  for (const std::string& name : is_example ? comparison.empty_outputs : std::vector<std::string>{}) outputs_[name];
  for (const TrialComparison::Output& output : comparison.outputs) {
    // A list of outputs can be longer in another trial. Its further items must agree, and need show nothing more.
    if (!is_example && !outputs_.contains(output.name) && output.weakness != Weakness::random) continue;
    State& state = outputs_[output.name];
    const std::optional<Tensor> expected = as_tensor(baseline.get_result(output.result).value);
    if (is_example) {
      state.on_example = expected;
      state.example_bound = output.bound;
      state.has_varied =
          !expected || (constant_results_ ? constant_results_->contains(output.result)
                                          : baseline.get_result(output.result).value.get_if<Tensor>() == nullptr);
    } else if (!state.has_varied && expected &&
               (output.weakness == Weakness::none || output.weakness == Weakness::wide_bound) &&
               (!trial.is(Trial::special) || comparison.mismatches.empty())) {
      const bool has_new_shape = !state.on_example || state.on_example->shape() != expected->shape();
      state.has_varied = has_new_shape
                             ? !trial.is(Trial::new_shape)
                             : has_moved(*expected, *state.on_example, std::max(output.bound, state.example_bound));
    }
    const bool revokes =
        output.weakness == Weakness::random || (output.weakness == Weakness::wide_bound && trial.is(Trial::given));
    // Values that are rounded have fewer ties where they are larger.
    const bool unties = state.weakness == Weakness::mostly_waived && output.weakness == Weakness::none &&
                        trial.growth > 1 && !trial.is(Trial::special);
    if (state.is_revoked || !(revokes || ((trial.is(Trial::typical) || unties) && !state.is_resolved))) continue;
    state.is_revoked = revokes;
    state.is_resolved = output.weakness == Weakness::none;
    state.weakness = output.weakness;
    state.reason = output.weakness_reason;
  }
}

bool OutputGoals::is_all_random() const {
  return !outputs_.empty() &&
         std::ranges::all_of(outputs_, [](const auto& entry) { return entry.second.weakness == Weakness::random; });
}

void OutputGoals::conclude(Coverage& coverage, bool is_cut, bool has_compared_layers) const {
  if (outputs_.empty()) coverage.set_unmet("outputs", true, "nothing was shown: the outputs hold no values");
  for (const auto& [name, state] : outputs_) {
    const std::string goal = text("output \"{}\"", name);
    // A parameter that has no effect, such as a bias before a normalization, has a gradient that is all rounding.
    const bool is_optional =
        is_parameter_gradient(name) && (state.is_resolved || state.weakness == Weakness::wide_bound);
    if (!state.is_resolved && !(has_compared_layers && state.weakness == Weakness::wide_bound)) {
      coverage.set_unmet(goal, !is_optional, "nothing was shown: it " + state.reason);
    } else if (state.has_varied || (!constant_results_ && state.on_example && !is_uniform(*state.on_example))) {
      coverage.set_met(goal);  // Without the reference's nodes, a constant that is no padding is taken to be meant.
    } else {
      coverage.set_unmet(
          goal, !is_optional && !is_cut,
          "nothing was shown: it is the same in every trial. Give a sample that changes it with --inputs");
    }
  }
}

}  // namespace twinrun
