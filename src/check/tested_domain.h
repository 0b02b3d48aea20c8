#pragma once

#include "trials/plan.h"

namespace twinrun {

/// The sizes and values that a candidate has been compared on.
class TestedDomain {
 public:
  void add(const Trial& trial, const std::vector<DynamicAxis>& axes);
  /// For example `axis "batch" from 0 to 17; values up to 100 times the example's; NaN; 3 calls in a sequence`.
  std::string describe() const;

 private:
  std::map<std::string, std::pair<std::int64_t, std::int64_t>> sizes_;  ///< By the axis's label.
  double growth_ = 1;
  std::size_t call_count_ = 1;
  bool has_special_values_ = false, has_other_layouts_ = false;
};

}  // namespace twinrun
