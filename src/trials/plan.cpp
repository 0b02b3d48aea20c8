#include "trials/plan.h"

#include <algorithm>

#include "base/text.h"
#include "tensor/digest.h"
#include "trials/plan_generation.h"

namespace twinrun {
namespace {

/// Makes `create` ignore its argument, and keep the setup alive.
PlannedTrial bind_seed(PlannedTrial planned, const std::shared_ptr<const PlanSetup>& setup, bool is_example = false) {
  const std::uint64_t stream = std::stoull(digest(planned.key).substr(0, 16), nullptr, 16);
  const std::uint64_t seed = is_example ? setup->seed : Random(setup->seed, stream).bits();
  planned.create = [create = std::move(planned.create), setup, seed](std::uint64_t) {
    Trial trial = create(seed);
    trial.seed = seed;
    return trial;
  };
  return planned;
}

Plan plan_tensor_trials(const PlanSetup& setup) {
  PlanPart values = plan_values(setup);
  // The samples and one draw like them come first, then sizes and sequences, and then the other values.
  const auto rest = values.trials.begin() + std::min(std::ssize(setup.samples) + 1, std::ssize(values.trials));
  Plan plan{{values.trials.begin(), rest}, values.excluded_goals, setup.samples.size()};
  for (const PlanPart& part : {plan_sizes(setup), plan_calls(setup)}) {
    plan.trials.append_range(part.trials);
    plan.excluded_goals.append_range(part.excluded_goals);
  }
  plan.trials.insert(plan.trials.end(), rest, values.trials.end());
  std::ranges::stable_sort(plan.trials, {}, &PlannedTrial::rank);
  return plan;
}

Plan plan_generation_trials(const PlanSetup& setup) {
  const PlanPart part = plan_generation(*setup.language_model, setup.example);
  return {part.trials, part.excluded_goals, std::max<std::size_t>(setup.language_model->prompts.size(), 1)};
}

Trial create_further_trial(const PlanSetup& setup, std::uint64_t seed) {
  return setup.language_model ? create_fresh_generation_trial(*setup.language_model, seed)
                              : create_fresh_trial(setup, seed);
}

}  // namespace

Plan create_plan(PlanSetup given) {
  const auto setup = std::make_shared<const PlanSetup>(std::move(given));
  Plan plan = setup->language_model ? plan_generation_trials(*setup) : plan_tensor_trials(*setup);
  std::map<std::string, int> counts;
  for (PlannedTrial& planned : plan.trials) {
    planned.key += text("#{}", counts[planned.key]++);
    planned = bind_seed(planned, setup, &planned == plan.trials.data());
  }
  plan.create_further = [setup, first = std::ssize(plan.trials)](int number) {
    return bind_seed({text("further#{}", number - first), {}, std::bind_front(create_further_trial, std::cref(*setup))},
                     setup);
  };
  plan.axes = setup->axes.axes;
  return plan;
}

}  // namespace twinrun
