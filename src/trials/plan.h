#pragma once

#include <memory>

#include "trials/planned_trial.h"

namespace twinrun {

/// The trials of one candidate, the most telling first, with the goals that each meets.
struct Plan {
  std::vector<PlannedTrial> trials;  ///< A trial's number is its index. Past the end, `create_further` gives more.
  std::vector<CoverageGoal> excluded_goals = {};
  std::size_t sample_count = 1;  ///< The first trials, which always run.
  std::function<PlannedTrial(int number)> create_further = {};
  std::vector<DynamicAxis> axes = {};
  bool is_cut = false;  ///< The user's options have left out trials.
};

/// Each trial's inputs come from the seed and its key alone.
Plan create_plan(PlanSetup setup);

}  // namespace twinrun
