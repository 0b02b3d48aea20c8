#pragma once

#include <map>
#include <set>

#include "trials/plan.h"

namespace twinrun {

/// Which goals of one candidate are met, and why the others are not.
class Coverage {
 public:
  Coverage() = default;
  /// Every goal of the plan starts required and unmet.
  explicit Coverage(const Plan& plan);

  void set_met(const std::string& name);
  /// Gives the reason for a goal that is not met. Of several reasons, one that keeps it required wins, and otherwise
  /// the first.
  void set_unmet(const std::string& name, bool is_required, std::string reason);
  /// The same, whether or not the goal was met.
  void revoke(const std::string& name, std::string reason);
  void remove(const std::string& name);
  bool is_met(const std::string& name) const;

  /// `reason` is for the goals that have none. Those that match a pattern of `allowed` are not required.
  std::vector<CoverageGoal> list_goals(const std::string& reason, const std::vector<std::string>& allowed) const;

 private:
  CoverageGoal& find_or_add(const std::string& name);

  std::vector<CoverageGoal> goals_;
  std::map<std::string, std::size_t> indices_;
  std::set<std::string> revoked_, removed_;
};

}  // namespace twinrun
