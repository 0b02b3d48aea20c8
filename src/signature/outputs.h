#pragma once

#include "twinrun/runner.h"

namespace twinrun {

/// Two results that stand for the same output.
struct OutputPair {
  std::string name;
  int expected, actual;  ///< Places among each side's leaves.
};

bool is_parameter_gradient(const std::string& output);

/// Says which of the candidate's leaves is which of the reference's: by path where both sides name them alike, and
/// by position where one side has no names to offer. Where they cannot be paired, sets `problem`.
/// If `only` names any outputs, the others are left out. Throws UsageError if it names one that the reference lacks.
std::vector<OutputPair> pair_outputs(const Value& expected, const Description& reference, const Value& actual,
                                     const Description& candidate, const std::vector<std::string>& only,
                                     std::string& problem);

}  // namespace twinrun
