#pragma once

#include "trials/planned_trial.h"
#include "twinrun/language_model.h"

namespace twinrun {

/// The first trial of a language model: its first prompt as a prefill, a further chunk and two decode steps.
Inputs create_generation_example(const LanguageModel& model, std::uint64_t seed);

/// Both sides get the same tokens, through each way of using a cache and across each length at which a model changes.
PlanPart plan_generation(const LanguageModel& model, const Inputs& example);

/// Random tokens, in the calls of the example.
Trial create_fresh_generation_trial(const LanguageModel& model, std::uint64_t seed);

}  // namespace twinrun
