#pragma once

#include "diagnose/case.h"

namespace twinrun {

struct Shrunk {
  Case small;
  CaseResult result;
  std::vector<std::string> kept_weights;  ///< Those of the user's that the failure needs.
  bool kept_inputs = true;                ///< The inputs are still what the user's model computed.
  bool kept_reference_weights = false;    ///< The expected output depends on weights that were not replaced.
};

/// The most integers that a list of sizes, axes or pads is taken to hold.
inline constexpr std::int64_t max_index_count = 8;

/// All constants are, except scalars and such lists.
bool is_weight(const Tensor& tensor);

/// Makes a failing case's shapes small and its values random, keeping each change only if the same failure remains.
Shrunk shrink(Case small, CaseResult result, double timeout, std::uint64_t seed);

}  // namespace twinrun
