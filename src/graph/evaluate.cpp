#include "graph/evaluate.h"

#include <ranges>

#include "graph/use_def.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

Value fill(const Value& tree, const Value::List& values) {
  if (const auto* list = tree.get_if<Value::List>()) {
    Value::List filled;
    for (const Value& item : *list) filled.push_back(fill(item, values));
    return filled;
  }
  if (const auto* map = tree.get_if<Value::Map>()) {
    Value::Map filled = *map;
    for (auto& entry : filled.entries) entry.second = fill(entry.second, values);
    return filled;
  }
  return values[tree.get<std::int64_t>()];
}

class SubgraphInterpreter : public GraphInterpreter {
 public:
  SubgraphInterpreter(InterpreterPtr whole, const Subgraph& subgraph)
      : whole_(std::move(whole)), nodes_(subgraph.nodes) {
    graph_.values = whole_->graph().values;
    for (const auto& [value_id, value] : subgraph.constants) graph_.values[value_id].constant = value;
    for (const int node : nodes_) graph_.nodes.push_back(whole_->graph().nodes[node]);
    graph_.inputs = subgraph.inputs;
    graph_.outputs = Value::list(subgraph.outputs);
  }

  const Graph& graph() const override { return graph_; }
  Value constant(int value_id) override {
    return graph_.values[value_id].constant.is_none() ? whole_->constant(value_id) : graph_.values[value_id].constant;
  }
  Value::List run_node(int node, const Value::List& inputs) override { return whole_->run_node(nodes_[node], inputs); }

 private:
  InterpreterPtr whole_;
  std::vector<int> nodes_;
  Graph graph_;
};

class SubgraphRunner : public Runner, public GraphSource {
 public:
  explicit SubgraphRunner(InterpreterPtr interpreter) : interpreter_(std::move(interpreter)) {}

  const Description& description() const override { return description_; }
  InterpreterPtr create_interpreter(const Call& /*call*/, bool /*decomposes*/) override { return interpreter_; }
  Outcome run(const Call& call) override {
    try {
      return evaluate(*interpreter_, call.inputs, nullptr);
    } catch (const NodeError& error) {
      throw ModelError(ModelError::Kind::raised, error.what());
    }
  }

 private:
  InterpreterPtr interpreter_;
  Description description_{};
};

}  // namespace

Value::List inputs_of(const Node& node, const Value::List& values) {
  Value::List inputs;
  for (const int value_id : node.inputs) inputs.push_back(values[value_id]);
  return inputs;
}

Value::List initial_values(const Graph& graph, const Inputs& inputs) {
  Value::List values;
  for (const ValueInfo& info : graph.values) values.push_back(info.constant);
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (const int value_id = graph.inputs[k]; value_id >= 0) {
      values[value_id] = cast(inputs[k], graph.values[value_id].dtype.value_or(inputs[k].dtype()));
    }
  }
  return values;
}

Evaluation::Evaluation(GraphInterpreter& interpreter, const Inputs& inputs)
    : interpreter_(&interpreter),
      last_use_(interpreter.graph().values.size(), -1),
      values_(initial_values(interpreter.graph(), inputs)) {
  const Graph& graph = interpreter.graph();
  const auto count = static_cast<int>(graph.nodes.size());
  for (int k = 0; k < count; ++k) {
    for (const int value_id : graph.nodes[k].inputs) last_use_[value_id] = k;
  }
  for (const int value_id : result_value_ids(graph)) last_use_[value_id] = count;
}

bool Evaluation::advance(const Hook& hook) {
  if (next_ == std::ssize(interpreter_->graph().nodes)) return false;
  const int number = next_++;
  const Node& node = interpreter_->graph().nodes[number];
  const Value::List given = inputs_of(node, values_);
  Value::List results;
  try {
    results = interpreter_->run_node(number, given);
  } catch (const ModelError& error) {
    throw NodeError(number, error.what());
  }
  if (results.size() != node.outputs.size()) throw NodeError(number, "the number of its outputs changed");
  if (hook) hook(number, given, results);
  for (std::size_t k = 0; k < results.size(); ++k) {
    if (last_use_[node.outputs[k]] > number) values_[node.outputs[k]] = std::move(results[k]);
  }
  for (const int value_id : node.inputs) {
    if (last_use_[value_id] == number) values_[value_id] = {};
  }
  return true;
}

Outcome Evaluation::outcome() const {
  const Graph& graph = interpreter_->graph();
  Outcome outcome{fill(graph.outputs, values_)};
  for (const int value_id : graph.inputs_after) outcome.inputs_after.push_back(values_[value_id].get<Tensor>());
  return outcome;
}

Outcome evaluate(GraphInterpreter& interpreter, const Inputs& inputs, const Hook& hook) {
  Evaluation run(interpreter, inputs);
  while (run.advance(hook)) {
  }
  return run.outcome();
}

InterpreterPtr replace_constants(InterpreterPtr interpreter, std::map<int, Tensor> constants) {
  const Graph& graph = interpreter->graph();
  const Subgraph whole{std::views::iota(0, static_cast<int>(graph.nodes.size())) | std::ranges::to<std::vector>(),
                       graph.inputs, result_value_ids(graph), std::move(constants)};
  return std::make_shared<SubgraphInterpreter>(std::move(interpreter), whole);
}

ExecutablePtr create_subgraph_runner(InterpreterPtr interpreter, const Subgraph& subgraph) {
  return std::make_shared<SubgraphRunner>(std::make_shared<SubgraphInterpreter>(std::move(interpreter), subgraph));
}

}  // namespace twinrun
