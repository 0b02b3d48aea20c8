#pragma once

#include "diagnose/pairing.h"
#include "verdict/trial_comparison.h"

namespace twinrun {

/// A small check of its own: a subgraph of the reference, run node by node, against a subgraph made the candidate's
/// way.
struct Case {
  struct Cut {
    InterpreterPtr interpreter;
    Subgraph subgraph;
  };

  Cut reference, candidate;
  ExecutablePtr maker;  ///< The candidate, which turns its subgraph into a model.
  Inputs inputs;
  std::optional<DType> precision;
  /// The reference's subgraph is only the value that it gave for these inputs, so nothing may change.
  bool is_rigid = false;

  /// If set, the fault needs a call with the same floats in this type to come first.
  std::optional<DType> earlier_dtype = {};

  std::vector<Inputs> earlier_calls() const;
  bool is_one_subgraph() const { return !is_rigid && reference.interpreter == candidate.interpreter; }
};

struct CaseResult {
  Mismatch mismatch;
  ExecutablePtr candidate;
  std::vector<Leaf> expected;
};

/// Empty if the two sides agree, or the case cannot be made or run: an error of the search is not one of the model.
std::optional<CaseResult> run_case(const Case& small, double timeout);

/// Some nodes of a trace on both sides, fed with the trace's values. Empty if one of those is not a tensor.
std::optional<Case> case_of_nodes(const Trace& trace, const std::vector<int>& nodes, const ExecutablePtr& maker,
                                  std::optional<DType> precision);

/// Nodes of a low-precision candidate, which on `inputs` should give `expected` as the value `output_id`.
Case create_layer_case(const InterpreterPtr& candidate, const std::vector<int>& nodes,
                       const std::map<int, Tensor>& inputs, int output_id, const Tensor& expected,
                       const ExecutablePtr& maker, DType precision);

/// The two sides of a region.
std::optional<Case> case_of_region(const Region& region, const Trace& reference, const InterpreterPtr& candidate,
                                   const ExecutablePtr& maker, std::optional<DType> precision);

}  // namespace twinrun
