#pragma once

#include "diagnose/case.h"

namespace twinrun {

/// Where one difference comes from.
struct Cause {
  Stage stage = Stage::unknown;
  std::vector<Culprit> culprits = {};
  std::string pass = {}, why = {}, remedy = {};
  int paired_values = 0, candidate_values = 0;
  bool is_state = false;
  bool cancels = false;  ///< It is a normalization of values that are nearly equal.
  std::vector<Level> levels = {};
  std::vector<Neighbor> neighbours = {};
  /// Small checks that may show it, the most useful to a maintainer first.
  std::vector<Case> cases = {};
  std::optional<FaultBoundary> fault_boundary = {};
  std::optional<Trial> smallest_trial = {};  ///< For a kernel whose code cannot be read.
};

/// A trial in which a candidate failed.
struct Failure {
  Baseline& baseline;
  ExecutablePtr candidate;
  const TolerancePolicy& policy;
  const TrialComparison& comparison;
  const GraphInterpreter* example_interpreter;  ///< The reference's nodes on the example, or null.
  Inputs example = {};
  std::vector<const Cause*> known = {};  ///< Faults that earlier trials showed, each with a fence.
};

/// For a candidate that gives another result each time. `reference` is the reference's nodes, or null.
Cause unrepeatable(const GraphInterpreter* reference);

/// One cause for each independent fault, and at least one. What cannot be found out is left empty.
std::vector<Cause> locate(const Failure& failure);

}  // namespace twinrun
