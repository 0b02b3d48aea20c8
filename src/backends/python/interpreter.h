#pragma once

#include "runtime/service.h"
#include "twinrun/graph.h"

namespace twinrun {

/// The operators that the Python host recorded during one call.
class PythonInterpreter : public GraphInterpreter {
 public:
  /// `recording` has replied with a graph.
  PythonInterpreter(std::shared_ptr<Handle> recording, double timeout);

  const Graph& graph() const override { return graph_; }
  bool is_recording() const override { return true; }
  bool can_replay() const override { return can_replay_; }
  Value constant(int value_id) override;
  Value::List run_node(int node, const Value::List& inputs) override;

  const std::shared_ptr<Handle>& handle() const { return recording_; }

 private:
  std::shared_ptr<Handle> recording_;
  double timeout_;
  bool can_replay_;
  Graph graph_;
};

}  // namespace twinrun
