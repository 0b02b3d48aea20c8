#pragma once

#include <map>

#include "diagnose/trace.h"
#include "twinrun/report.h"

namespace twinrun {

/// One of the candidate's values, and the reference's that it should be.
struct ValuePair {
  int candidate_value_id, reference_value_id;
  AxisOrder order = {};  ///< Of the reference's axes.
};

/// Where a fault lies, in terms that hold for other inputs too.
struct FaultBoundary {
  ValuePair result;
  std::vector<ValuePair> inputs = {};
  std::pair<std::size_t, std::size_t> value_counts = {};  ///< Of the two graphs, to tell when either is another.
};

/// Nodes of the two sides that start from the same values and should end in the same one, but do not.
struct Region {
  std::vector<int> reference_nodes, candidate_nodes;
  int reference_value_id = -1, candidate_value_id = -1;
  Value expected = {};  ///< The reference's value, in the candidate's layout.
  struct Input {
    int reference_value_id;  ///< Or -1 where the value is the candidate's own.
    Value value;
  };
  std::map<int, Input> inputs = {};  ///< By the candidate's value.
  double error = 0;                  ///< As a multiple of what rounding allows.
  bool overflows = false;            ///< The last node left the range of a narrow float.
  bool raises = false;               ///< The last node raised.
  std::optional<FaultBoundary> fault_boundary = {};
};

struct Pairing {
  std::vector<Region> regions;
  std::vector<Level> levels;
  std::vector<int> shared_nodes;  ///< The reference's, whose results the candidate computes too.
  int paired = 0, values = 0;     ///< Of the candidate's values that depend on the inputs.
};

/// A result that the two sides disagree on, as each side's value.
struct Disagreement {
  int reference_value_id, candidate_value_id;
};

/// Runs the candidate node by node. Each value that matches one of the reference's is replaced by it, so that a node is
/// judged by its own error and never by an inherited one. Where values stop matching, the fault is in the first node
/// whose output, once replaced by one of the reference's, makes them match again; and the run goes on from there.
Pairing pair_values(const Trace& reference, GraphInterpreter& candidate, const std::vector<Disagreement>& targets,
                    double strictness);

/// Whether faults that other trials showed account for this one's: their inputs are right, and with their results
/// replaced, so are the targets. Gives the place among `fences` of the one with the largest error. Pairing anew would
/// do worse on such inputs as zeros, where values are equal by chance.
std::optional<std::size_t> known_fault(const Trace& reference, GraphInterpreter& candidate,
                                       const std::vector<Disagreement>& targets,
                                       const std::vector<FaultBoundary>& fault_boundaries);

/// For a candidate whose nodes cannot be replayed: the first node after which its values never match the reference's
/// again.
Pairing first_difference(const Trace& reference, GraphInterpreter& candidate);

/// Whether a float16 result holds an infinity that none of its node's inputs does.
bool overflows(const Tensor& result, const Value::List& inputs);

/// A node's place in the plot of error against depth. `error` is a share of the tolerance of the reference's value.
Level level_of(const Node& node, const Trace& reference, int value_id, double error);

}  // namespace twinrun
