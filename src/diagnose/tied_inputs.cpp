#include "diagnose/tied_inputs.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace twinrun {

std::string tied_inputs(const Failure& failure) {
  const Inputs& example = failure.example;
  Reference& reference = failure.baseline.reference();
  const Trial& trial = failure.baseline.trial();
  // Each input that the example repeats gets the first of their values in one trial, and the last in another. So a
  // fault that one of those values shows by itself is not fixed.
  std::array trials{trial, trial};
  std::vector<std::string> names;
  for (std::size_t k = 0; k < example.size(); ++k) {
    const auto is_same = [&](const Tensor& other) { return identical(other, example[k]); };
    const std::size_t first = std::ranges::find_if(example, is_same) - example.begin();
    const std::size_t last = example.rend() - std::find_if(example.rbegin(), example.rend(), is_same) - 1;
    trials[0].inputs[k] = trial.inputs[first];
    trials[1].inputs[k] = trial.inputs[last];
    if (first != last) names.push_back(text("\"{}\"", reference.input_names[k]));
  }
  const auto passes = [&](const Trial& tied) {
    return try_run([&] {
             Baseline baseline(reference, tied, reference.timeout());
             return compare_trial(baseline, *failure.candidate, failure.policy).passes();
           })
        .value_or({});
  };
  if (names.empty() || !std::ranges::all_of(trials, passes)) return {};
  return text(
      "the example repeats a tensor among {}, and the capture took those for one input. Give each its own tensor",
      join(names));
}

}  // namespace twinrun
