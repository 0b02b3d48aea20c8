#include "diagnose/overflow.h"

#include <algorithm>

#include "base/text.h"
#include "compare/agreement.h"
#include "diagnose/blame.h"
#include "graph/operators.h"

namespace twinrun {
namespace {

bool is_half(const Value& value) {
  return value.get_if<Tensor>() != nullptr && value.get<Tensor>().dtype() == DType::float16;
}

std::int64_t count_non_finite(const Value& value) {
  const auto* tensor = value.get_if<Tensor>();
  const Statistics found = tensor != nullptr ? measure(*tensor, *tensor, {0, 0, true}) : Statistics{};
  return found.expected_infinities + found.expected_nans;
}

/// Runs each node that overflows again in float32, and so each reader of a result that float16 cannot hold.
class Widener {
 public:
  explicit Widener(GraphInterpreter& candidate) : candidate_(candidate), use_def_(candidate.graph()) {}

  void visit(int index, Value::List inputs, Value::List& outputs) {
    const Node& node = candidate_.graph().nodes[index];
    if (!use_def_.is_data(node) || inputs.empty()) return;
    const bool reads_wide = std::ranges::any_of(node.inputs, [&](int id) { return wide_values_.contains(id); });
    const auto is_non_finite = [](const Value& value) { return count_non_finite(value) > 0; };
    if (!reads_wide &&
        (!is_half(outputs[0]) || !is_non_finite(outputs[0]) || std::ranges::any_of(inputs, is_non_finite)))
      return;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      if (inputs[k].is_none()) inputs[k] = candidate_.constant(node.inputs[k]);
      if (is_half(inputs[k])) inputs[k] = cast(inputs[k].get<Tensor>(), DType::float32);
      if (wide_values_.contains(node.inputs[k])) inputs[k] = wide_values_.at(node.inputs[k]);
    }
    const bool is_cast = operator_of(node).family == Family::cast;
    const Value::List wide = is_cast ? Value::List{inputs[0]} : candidate_.run_node(index, inputs);
    if (!reads_wide && count_non_finite(wide[0]) >= count_non_finite(outputs[0])) return;
    if (!is_cast || is_half(outputs[0])) nodes.push_back(index);
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      if (wide[k].get_if<Tensor>() == nullptr) continue;
      outputs[k] = cast(wide[k].get<Tensor>(), outputs[k].get<Tensor>().dtype());
      if (count_non_finite(outputs[k]) > count_non_finite(wide[k])) wide_values_.emplace(node.outputs[k], wide[k]);
    }
  }

  std::vector<int> nodes;

 private:
  GraphInterpreter& candidate_;
  UseDefIndex use_def_;
  std::map<int, Value> wide_values_;
};

}  // namespace

std::optional<Cause> find_overflow(GraphInterpreter& candidate, const Inputs& inputs) {
  Widener widener(candidate);
  const std::vector<Leaf> widened =
      flatten(evaluate(candidate, inputs, std::bind_front(&Widener::visit, &widener)).outputs);
  if (widener.nodes.empty()) return std::nullopt;
  const std::vector<Leaf> literal = flatten(evaluate(candidate, inputs, nullptr).outputs);
  // An additive mask that overflows to minus infinity changes nothing.
  const auto is_harmed = [](const Leaf& actual, const Leaf& expected) {
    if (actual.value.get_if<Tensor>() == nullptr) return false;
    return count_non_finite(actual.value) > count_non_finite(expected.value) ||
           moments_of(actual.value.get<Tensor>(), expected.value.get<Tensor>()).signal_to_noise() < 30;
  };
  if (std::ranges::equal(literal, widened, std::not_fn(is_harmed))) return std::nullopt;
  const Graph& graph = candidate.graph();
  const bool is_removed =
      std::ranges::all_of(widened, [](const Leaf& leaf) { return count_non_finite(leaf.value) == 0; });
  const auto get_name = [&](int index) {
    return text("\"{}\"", graph.nodes[index].name.empty() ? graph.nodes[index].op : graph.nodes[index].name);
  };
  return Cause{.stage = Stage::conversion,
               .culprits = {culprit_of(graph.nodes[widener.nodes[0]])},
               .why = "its result overflows float16, whose largest value is 65504",
               .remedy = is_removed ? text("keep {} in float32; that was tried, and removes the overflow",
                                           join(widener.nodes, ", ", get_name))
                                    : "",
               .neighbours = list_neighbors(graph, {widener.nodes[0]})};
}

}  // namespace twinrun
