#pragma once

#include <functional>

#include "twinrun/capabilities.h"

namespace twinrun {

/// Sees each node that has run, and may replace its outputs.
using Hook = std::function<void(int node, const Value::List& inputs, Value::List& outputs)>;

/// A node raised.
struct NodeError : std::runtime_error {
  NodeError(int number, const std::string& message) : std::runtime_error(message), node(number) {}
  int node;
};

/// The values of a node's inputs.
Value::List inputs_of(const Node& node, const Value::List& values);

/// A value for each value: the graph's constants and these inputs, and nothing elsewhere.
Value::List initial_values(const Graph& graph, const Inputs& inputs);

/// One run of an interpreter, which holds each value only until its last use.
class Evaluation {
 public:
  Evaluation(GraphInterpreter& interpreter, const Inputs& inputs);

  /// Runs the next node, or returns false if none is left. Throws NodeError.
  bool advance(const Hook& hook);
  /// For a run that has ended.
  Outcome outcome() const;

 private:
  GraphInterpreter* interpreter_;
  std::vector<int> last_use_;
  Value::List values_;
  int next_ = 0;
};

/// Runs all nodes. Throws NodeError.
Outcome evaluate(GraphInterpreter& interpreter, const Inputs& inputs, const Hook& hook);

/// `interpreter` with other values for some of its constants.
InterpreterPtr replace_constants(InterpreterPtr interpreter, std::map<int, Tensor> constants);

/// A subgraph of an interpreter as a model, run one node at a time and so never optimized.
ExecutablePtr create_subgraph_runner(InterpreterPtr interpreter, const Subgraph& subgraph);

}  // namespace twinrun
