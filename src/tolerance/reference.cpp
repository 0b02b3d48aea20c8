#include "tolerance/reference.h"

#include "graph/operators.h"
#include "graph/use_def.h"

namespace twinrun {

Reference::Reference(ExecutablePtr runner, const GraphInterpreter* interpreter, const Inputs& example, double timeout)
    : runner_(std::move(runner)), timeout_(timeout), decisive_(example.size()) {
  for (const Tensor& input : example) work_ += 4 * static_cast<double>(input.size());
  if (interpreter == nullptr) return;
  const Graph& graph = interpreter->graph();
  const UseDefIndex use_def(graph);

  constexpr double node_overhead = 2000;
  is_discontinuous_ = false;
  operator_traits_ = 0;
  for (const Node& node : graph.nodes) {
    work_ += node_overhead;
    operator_traits_ |= operator_of(node).traits;
    is_discontinuous_ |=
        !node.inputs.empty() && use_def.is_data(node.inputs[0]) && twinrun::is_discontinuous(graph, node);
  }
  for (int value_id = 0; value_id < std::ssize(graph.values); ++value_id) {
    if (!use_def.is_data(value_id))
      work_ += static_cast<double>(element_count(graph.values[value_id].shape.value_or(Shape{})));
  }

  for (std::size_t k = 0; k < example.size(); ++k) {
    if (graph.inputs[k] < 0) continue;
    use_def.follow(graph.inputs[k], [&](const Node& node, int /*value_id*/) {
      if (twinrun::is_discontinuous(graph, node)) decisive_[k] = true;
      const Operator op = operator_of(node);
      return op.rounding <= Rounding::arithmetic && !op.is(Operator::reads_shape);
    });
  }
}

Executable* Reference::get_float64_model() {
  if (!std::exchange(has_tried_float64_, true))
    float64_model_ = call_capability(*runner_, &Float64Source::create_float64_model).value_or(nullptr);
  return float64_model_.get();
}

}  // namespace twinrun
