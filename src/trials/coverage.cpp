#include "trials/coverage.h"

#include <fnmatch.h>

#include <algorithm>

namespace twinrun {

Coverage::Coverage(const Plan& plan) {
  for (const PlannedTrial& planned : plan.trials) {
    for (const std::string& name : planned.goals) find_or_add(name);
  }
  for (const CoverageGoal& goal : plan.excluded_goals) {
    if (!indices_.contains(goal.name)) find_or_add(goal.name) = goal;
  }
}

CoverageGoal& Coverage::find_or_add(const std::string& name) {
  const auto [entry, is_new] = indices_.try_emplace(name, goals_.size());
  return is_new ? goals_.emplace_back(name) : goals_[entry->second];
}

void Coverage::set_met(const std::string& name) {
  if (!revoked_.contains(name)) find_or_add(name) = {name, true, true};
}

void Coverage::set_unmet(const std::string& name, bool is_required, std::string reason) {
  CoverageGoal& goal = find_or_add(name);
  if (!goal.is_met && (goal.reason.empty() || (is_required && !goal.is_required)))
    goal = {name, is_required, false, std::move(reason)};
}

void Coverage::revoke(const std::string& name, std::string reason) {
  if (revoked_.insert(name).second) find_or_add(name) = {name, true, false, std::move(reason)};
}

void Coverage::remove(const std::string& name) { removed_.insert(name); }

bool Coverage::is_met(const std::string& name) const {
  return indices_.contains(name) && goals_[indices_.at(name)].is_met;
}

std::vector<CoverageGoal> Coverage::list_goals(const std::string& reason,
                                               const std::vector<std::string>& allowed) const {
  std::vector<CoverageGoal> goals = goals_;
  std::erase_if(goals, [&](const CoverageGoal& goal) { return !goal.is_met && removed_.contains(goal.name); });
  for (CoverageGoal& goal : goals) {
    if (goal.is_met) continue;
    if (goal.reason.empty()) goal.reason = reason;
    // A shell takes the quotes out of a name that is pasted as it is printed.
    std::string unquoted = goal.name;
    std::erase(unquoted, '"');
    const auto matches = [&](const std::string& pattern) {
      return pattern == goal.name || pattern == unquoted || fnmatch(pattern.c_str(), goal.name.c_str(), 0) == 0 ||
             fnmatch(pattern.c_str(), unquoted.c_str(), 0) == 0;
    };
    if (std::ranges::any_of(allowed, matches)) goal.is_required = false;
  }
  return goals;
}

}  // namespace twinrun
