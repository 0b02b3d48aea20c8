#pragma once

#include <functional>

#include "tolerance/trial.h"
#include "trials/generators.h"
#include "trials/shapes.h"
#include "twinrun/language_model.h"

namespace twinrun {

/// A trial before its inputs exist.
struct PlannedTrial {
  enum class Condition : std::uint8_t {
    always,
    goal_is_unmet,  ///< It is another way to meet its goals.
    has_state,      ///< A side has changed its state in a call.
  };

  /// Determines the inputs, given the reference and the seed. Candidates whose plans share a key share the trial.
  std::string key;
  std::vector<std::string> goals;
  std::function<Trial(std::uint64_t seed)> create;
  Rank rank = Rank::always;
  Condition condition = Condition::always;
};

/// What a plan is made from. It belongs to the reference and one candidate, so no other candidate can change it.
struct PlanSetup {
  std::vector<SampleLoader> samples;
  Inputs example;
  bool samples_are_given;  ///< They are the user's, not generated.
  Profile profile;
  ModelConstants constants;
  AxisSet axes = {};
  Rank rank = Rank::thorough;  ///< The last rank whose trials run by themselves.
  std::uint64_t seed = 0;
  bool varies_dtype = false;
  bool varies_layout = false;
  bool is_opaque = false;  ///< The candidate's code cannot be read, so its tile sizes are unknown.
  bool tries_large_offsets = false;
  std::vector<InputGenerator> further_generators = {};
  std::optional<LanguageModel> language_model = {};
};

struct PlanPart {
  std::vector<PlannedTrial> trials = {};
  std::vector<CoverageGoal> excluded_goals = {};  ///< Those that no trial is made for, with the reason.
};

// Each part keeps a reference to `setup`.

/// The user's samples, and the generators' values.
PlanPart plan_values(const PlanSetup& setup);
/// The sizes of dynamic axes.
PlanPart plan_sizes(const PlanSetup& setup);
/// Sequences of calls, and other layouts of the inputs.
PlanPart plan_calls(const PlanSetup& setup);

/// A trial with new values for all inputs, distributed as the example's are.
Trial create_fresh_trial(const PlanSetup& setup, std::uint64_t seed);

}  // namespace twinrun
