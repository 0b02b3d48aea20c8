#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/value.h"

namespace twinrun {

/// One value in a graph. It is written once.
struct ValueInfo {
  std::string name;
  std::optional<DType> dtype = {};
  std::optional<Shape> shape = {};
  /// The value of a constant. It may stay empty, and the runtime then supplies it to the nodes that read it.
  Value constant = {};
  bool is_opaque = false;  ///< It is a constant that only its runtime can read.
};

/// One operator. Nodes refer to values by their index in Graph::values.
struct Node {
  std::string op;
  std::string name;    ///< The runtime's name for this node.
  std::string call;    ///< The function that the user called, where that is not `op`.
  std::string module;  ///< The path of the module that ran it.
  std::string source;  ///< "file:line".
  Value attributes;    ///< A map.
  std::vector<int> inputs, outputs;
  bool is_call = false;  ///< It may call a function that the model defines.
};

struct Graph {
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;        ///< In an order in which they can run.
  std::vector<int> inputs;        ///< One for each input of the call, or -1 where it is not used.
  std::vector<int> inputs_after;  ///< What those hold after the call. Empty if a call cannot change them.
  Value outputs;                  ///< The tree of outputs, with a value's number at each leaf.
  std::vector<double> literals;   ///< Numbers in the model's source, which its logic may compare against.
  /// The inputs and outputs of module calls, under keys that are equal where two models have the same modules.
  std::map<std::string, int> module_values;
  bool calls_opaque_kernel = false;  ///< Code that the nodes do not show computes some of the values.
};

/// Some nodes of a graph, taken as a model of their own.
struct Subgraph {
  std::vector<int> nodes;
  std::vector<int> inputs, outputs;
  std::map<int, Tensor> constants;  ///< Values that replace the graph's own.
};

/// A model as nodes that the engine can run one at a time, on values of its choosing.
class GraphInterpreter {
 public:
  virtual ~GraphInterpreter() = default;
  virtual const Graph& graph() const = 0;
  /// Whether the nodes were observed in one call, rather than read from the model. Such nodes can miss something.
  virtual bool is_recording() const { return false; }
  /// Whether run_node() computes. If not, it gives what the node gave in the call that was observed.
  virtual bool can_replay() const { return true; }
  /// A constant's value, also where the graph leaves it out for its size.
  virtual Value constant(int value_id) { return graph().values[value_id].constant; }
  /// One value for each of the node's outputs. The inputs stay unchanged. Throws ModelError.
  virtual Value::List run_node(int node, const Value::List& inputs) = 0;
};

using InterpreterPtr = std::shared_ptr<GraphInterpreter>;

}  // namespace twinrun
