#include "diagnose/baked_logic.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "diagnose/blame.h"
#include "diagnose/differences.h"
#include "graph/operators.h"

namespace twinrun {
namespace {

/// A node that hands a value to Python, with the calls that made that value, as in "bool(gt(sum))".
Culprit decision_of(const Graph& graph, const Node& node) {
  const UseDefIndex use_def(graph);
  const auto name = [](const Node& each) { return each.call.empty() ? each.op : each.call; };
  Culprit culprit = culprit_of(node);
  culprit.op = name(node);
  std::size_t depth = 0;
  for (const Node* last = &node; depth < 3 && !last->inputs.empty() && use_def.producer(last->inputs[0]) >= 0;
       ++depth) {
    last = &graph.nodes[use_def.producer(last->inputs[0])];
    culprit.op += "(" + name(*last);
  }
  culprit.op.append(depth, ')');
  return culprit;
}

}  // namespace

std::optional<BakedLogic> baked_logic(const Graph& on_example, const Graph& now, const std::vector<int>& suspects) {
  const auto place = [](const Node& node) {
    return node.source.empty() ? node.op : text("{} at {}", node.op, short_source(node.source));
  };
  const auto [was, is] = std::ranges::mismatch(
      on_example.nodes, now.nodes, [](const Node& a, const Node& b) { return a.op == b.op && a.source == b.source; });
  // The value that Python read is the cause of what it did next.
  const auto decision_before = [&](std::ptrdiff_t number) -> std::optional<Culprit> {
    for (auto k = number - 1; k >= std::max<std::ptrdiff_t>(0, number - 3); --k) {
      if (operator_of(now.nodes[k]).is(Operator::decides)) return decision_of(now, now.nodes[k]);
    }
    return std::nullopt;
  };
  const auto agreed = is - now.nodes.begin();
  for (const int number : suspects) {
    const Node& node = now.nodes[number];
    if (number >= agreed) break;
    const Node& before = on_example.nodes[number];
    // A capture follows the sizes that these are given, though not an item that was read for one.
    const Operator op = operator_of(node);
    const bool takes_sizes =
        op.is(Operator::moves | Operator::reads_shape) || (op.is(Operator::counts) && !decision_before(number));
    for (const auto& [key, value] : node.attributes.get<Value::Map>().entries) {
      if (takes_sizes || same_attribute(value, before.attributes[key])) continue;
      return BakedLogic{text("Python computes the {} of {}: it is {} here, and the capture kept the example's {}", key,
                             place(node), describe(value), describe(before.attributes[key])),
                        decision_before(number)};
    }
    for (std::size_t k = 0; k < std::min(node.inputs.size(), before.inputs.size()); ++k) {
      const ValueInfo& info = now.values[node.inputs[k]];
      if (!info.name.empty() || same_attribute(info.constant, on_example.values[before.inputs[k]].constant)) continue;
      return BakedLogic{
          text("a tensor for {} is made outside the framework, and the capture kept the example's", place(node)),
          decision_before(number)};
    }
  }
  if (was == on_example.nodes.end() && is == now.nodes.end()) return std::nullopt;
  const bool runs = is != now.nodes.end();
  const auto [begin, end] = runs ? std::pair(is, now.nodes.end()) : std::pair(was, on_example.nodes.end());
  // What that line computes says more than how it lays out its operands.
  const auto elsewhere = std::find_if(begin, end, [&](const Node& node) { return node.source != begin->source; });
  const auto computing =
      std::find_if(begin, elsewhere, [](const Node& node) { return !operator_of(node).is(Operator::moves); });
  const Node& first = computing != elsewhere ? *computing : *begin;
  return BakedLogic{
      text("Python takes another path here than on the example: it {} {}. The capture holds only the example's path",
           runs ? "runs" : "skips", place(first)),
      decision_before(agreed).value_or(culprit_of(first)), true, first.source};
}

bool holds_path(const Graph& on_example, const Graph& now, const std::vector<int>& shared,
                const std::vector<int>& suspects) {
  std::set<std::pair<std::string_view, std::string_view>> usual;
  for (const Node& node : on_example.nodes) usual.emplace(node.op, node.source);
  const auto is_new = [&](int number) {
    return number >= 0 && !usual.contains({now.nodes[number].op, now.nodes[number].source});
  };
  return std::ranges::any_of(shared, is_new) && std::ranges::none_of(suspects, is_new);
}

}  // namespace twinrun
