#include "backends/python/interpreter.h"

#include "backends/python/requests.h"

namespace twinrun {

PythonInterpreter::PythonInterpreter(std::shared_ptr<Handle> recording, double timeout)
    : recording_(std::move(recording)), timeout_(timeout) {
  auto graph = read_as<PythonGraph>(recording_->reply());
  for (PythonValueInfo& info : graph.values)
    graph_.values.push_back(
        {std::move(info.name), dtype_named(info.dtype), std::move(info.shape), std::move(info.constant)});
  for (PythonNode& node : graph.nodes) {
    graph_.nodes.push_back({std::move(node.op), std::move(node.name), std::move(node.call), std::move(node.module),
                            std::move(node.source), std::move(node.attributes), std::move(node.inputs),
                            std::move(node.outputs)});
  }
  graph_.inputs = graph.inputs;
  graph_.inputs_after = graph.inputs_after;
  graph_.outputs = graph.outputs;
  graph_.module_values = std::move(graph.module_values);
  graph_.literals = graph.literals;
  graph_.calls_opaque_kernel = graph.calls_opaque_kernel;
  can_replay_ = graph.can_replay;
}

Value PythonInterpreter::constant(int value_id) {
  const Value& known = graph_.values[value_id].constant;
  return known.is_none() ? recording_->send(ConstantRequest{value_id}) : known;
}

Value::List PythonInterpreter::run_node(int node, const Value::List& inputs) {
  return recording_->send(ReplayRequest{node, inputs}, timeout_);
}

}  // namespace twinrun
