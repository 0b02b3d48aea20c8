#pragma once

#include "twinrun/report.h"

namespace twinrun {

/// Logic of the host language that goes another way than it did on the example, which a capture cannot follow.
struct BakedLogic {
  std::string why;
  std::optional<Culprit> decision;
  bool is_path = false;           ///< It chose other operators, rather than another argument.
  std::string first_source = {};  ///< Where that path begins.
};
std::optional<BakedLogic> baked_logic(const Graph& on_example, const Graph& now, const std::vector<int>& suspects);

/// Whether the candidate holds the path that Python took, though the example's was another: it shares nodes that only
/// this path has, and none of those is among the suspects.
bool holds_path(const Graph& on_example, const Graph& now, const std::vector<int>& shared,
                const std::vector<int>& suspects);

}  // namespace twinrun
