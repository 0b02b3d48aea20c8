#include "diagnose/differences.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "diagnose/blame.h"
#include "graph/operators.h"

namespace twinrun {
namespace {

/// ONNX's name for each attribute that PyTorch names otherwise.
constexpr auto attribute_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"eps", "epsilon"},
    {"dim", "axis"},
    {"stride", "strides"},
    {"padding", "pads"},
    {"dilation", "dilations"},
    {"groups", "group"},
    {"negative_slope", "alpha"},
    {"kernel_size", "kernel_shape"},
    {"keepdim", "keepdims"},
});

void compare_attributes(const Node& expected, const Node& actual, const Graph& reference,
                        std::vector<std::string>& found) {
  const bool same_runtime = expected.op == actual.op;
  const auto report = [&](std::string_view name, const Value& got, const Value& wanted) {
    const auto show = [](const Value& value) { return value.is_none() ? "not set" : describe(value); };
    found.push_back(got.get_if<Tensor>() != nullptr
                        ? text("its {} differs", name)
                        : text("its {} is {}, and the reference's is {}", name, show(got), show(wanted)));
  };
  for (const auto& [key, wanted] : expected.attributes.get<Value::Map>().entries) {
    const auto* renamed = std::ranges::find(attribute_names, key, &decltype(attribute_names)::value_type::first);
    const std::string_view name =
        renamed != attribute_names.end() && actual.attributes[key].is_none() ? renamed->second : key;
    const Value& got = actual.attributes[name];
    // Momentum is counted from opposite ends. PyTorch runs a layer of one axis as one of two, numbers the choices that
    // others name, and takes an empty list for a default.
    const auto* list = wanted.get_if<Value::List>();
    const bool is_other_convention =
        !same_runtime &&
        (got.is_none() || key == "momentum" || (list != nullptr && (list->empty() || expected.call.ends_with("1d"))) ||
         (got.get_if<std::string>() == nullptr) != (wanted.get_if<std::string>() == nullptr));
    if (is_other_convention || same_attribute(got, wanted)) continue;
    const std::size_t rank =
        expected.inputs.empty() ? 0 : reference.values[expected.inputs[0]].shape.value_or(Shape{}).size();
    if (name == "axis" && rank > 0 && axes_of(expected, {}, rank) == axes_of(actual, {}, rank)) continue;
    report(name, got, wanted);
  }
  for (const auto& [key, got] : actual.attributes.get<Value::Map>().entries) {
    if (same_runtime && !got.is_none() && expected.attributes[key].is_none()) report(key, got, {});
  }
}

/// A node's constant inputs, also those that reach it through nodes which only move them.
std::vector<std::pair<std::string, Tensor>> constants_of(const Node& node, GraphInterpreter& interpreter) {
  const Graph& graph = interpreter.graph();
  const UseDefIndex use_def(graph);
  const auto keeps_elements = [](const Node& other) {
    const Family family = operator_of(other).family;
    return !other.inputs.empty() &&
           (family == Family::identity || family == Family::transpose || family == Family::reshape);
  };
  std::vector<std::pair<std::string, Tensor>> constants;
  for (int value_id : node.inputs) {
    if (use_def.is_data(value_id)) continue;
    while (use_def.producer(value_id) >= 0 && keeps_elements(graph.nodes[use_def.producer(value_id)])) {
      value_id = graph.nodes[use_def.producer(value_id)].inputs[0];
    }
    const Value value = use_def.producer(value_id) < 0 ? interpreter.constant(value_id) : Value();
    if (const auto* tensor = value.get_if<Tensor>()) constants.emplace_back(graph.values[value_id].name, *tensor);
  }
  return constants;
}

void compare_constants(const Node& expected, GraphInterpreter& reference, const Node& actual,
                       GraphInterpreter& candidate, std::vector<std::string>& found) {
  auto wanted = constants_of(expected, reference);
  for (std::size_t k = wanted.size(); k-- > 0;) {  // Frameworks differ in which way round they keep a matrix.
    if (wanted[k].second.rank() == 2) wanted.emplace_back("", wanted[k].second.permuted(AxisOrder{1, 0}));
  }
  for (const auto& [name, tensor] : constants_of(actual, candidate)) {
    std::optional<Statistics> closest;
    const Tensor* nearest = nullptr;
    for (const auto& other : wanted) {
      if (without_ones(other.second.shape()) != without_ones(tensor.shape())) continue;
      const double rounding = std::max(epsilon(tensor.dtype()), epsilon(other.second.dtype()));
      const Statistics gap =
          measure(tensor, other.second.reshaped(tensor.shape()), {rounding, tiniest(tensor.dtype()) / 2, true});
      if (closest &&
          std::pair(gap.mismatches, gap.max_absolute) >= std::pair(closest->mismatches, closest->max_absolute))
        continue;
      closest = gap;
      nearest = &other.second;
    }
    if (!closest || closest->mismatches == 0) continue;
    if (tensor.size() <= 8) {
      const auto show = [](const Tensor& small) {
        return join(to_doubles(small), ", ", [](double x) { return text("{:.7g}", x); });
      };
      found.push_back(text("its constant \"{}\" is {}, and the reference's is {}", name, show(tensor), show(*nearest)));
    } else {
      found.push_back(text("its weight \"{}\" differs from the reference's in {} of {} elements, by up to {:.2g}", name,
                           closest->mismatches, closest->count, closest->max_absolute));
    }
  }
}

}  // namespace

bool same_attribute(const Value& ours, const Value& theirs) {
  if (ours.get_if<std::string>() != nullptr || theirs.get_if<std::string>() != nullptr)
    return describe(ours) == describe(theirs);
  if (ours.get_if<Tensor>() != nullptr && theirs.get_if<Tensor>() != nullptr)
    return identical(ours.get<Tensor>(), theirs.get<Tensor>());
  const std::vector<double> a = numbers_in(ours);
  const std::vector<double> b = numbers_in(theirs);
  if (a.empty() || b.empty()) return a.size() == b.size();
  for (std::size_t k = 0; k < std::max(a.size(), b.size()); ++k) {
    if (static_cast<float>(a[k % a.size()]) != static_cast<float>(b[k % b.size()])) return false;
  }
  return true;
}

Region narrowed(Region region, GraphInterpreter& reference, GraphInterpreter& candidate) {
  if (region.candidate_nodes.size() < 2 || region.reference_nodes.empty()) return region;
  const Node& ours = reference.graph().nodes[region.reference_nodes.back()];
  const Node& theirs = candidate.graph().nodes[region.candidate_nodes.back()];
  std::vector<std::string> differences;
  // Other operators' attributes depend on the nodes around them, as a convolution's pads do on a Pad.
  const Operator op = operator_of(theirs);
  if (op.name == operator_of(ours).name && (op.rounding == Rounding::normalising || op.rounding == Rounding::gated)) {
    compare_attributes(ours, theirs, reference.graph(), differences);
  }
  if (!differences.empty()) return {{region.reference_nodes.back()}, {region.candidate_nodes.back()}};

  const std::vector<int> original = significant_nodes(reference.graph(), region.reference_nodes);
  std::vector<int> changed = significant_nodes(candidate.graph(), region.candidate_nodes);
  if (original.size() != 1 || changed.size() > 8) return region;
  const std::vector<std::string> parts = parts_of(reference.graph().nodes[original[0]]);
  std::vector<int> foreign;
  for (std::size_t k = 0; k < changed.size() && changed.size() == parts.size(); ++k) {
    if (operator_of(candidate.graph().nodes[changed[k]]).name != parts[k]) foreign.push_back(changed[k]);
  }
  if (foreign.size() == 1) return {region.reference_nodes, foreign};
  std::erase_if(changed, [&](int number) {
    differences.clear();
    compare_constants(reference.graph().nodes[original[0]], reference, candidate.graph().nodes[number], candidate,
                      differences);
    return differences.empty();
  });
  if (changed.size() == 1) region.candidate_nodes = changed;
  return region;
}

std::optional<std::pair<Culprit, std::string>> other_epsilon(const Graph& reference, const Graph& candidate) {
  const auto epsilons = [](const Graph& graph) {
    std::vector<std::pair<float, const Node*>> found;
    for (const Node& node : graph.nodes) {
      const std::vector<double> given = numbers_in(Value::List{node.attributes["eps"], node.attributes["epsilon"]});
      if (given.size() == 1 && operator_of(node).family == Family::layer_normalization)
        found.emplace_back(given[0], &node);
    }
    return found;
  };
  const auto ours = epsilons(reference);
  const auto theirs = epsilons(candidate);
  constexpr auto value = &decltype(ours)::value_type::first;
  if (ours.size() != theirs.size() || std::ranges::is_permutation(ours, theirs, {}, value, value)) return std::nullopt;
  const auto [wanted, got] = std::ranges::mismatch(ours, theirs, {}, value, value);
  Culprit culprit{got->second->op, got->second->name, wanted->second->module, wanted->second->source};
  return std::pair(culprit, text("its epsilon is {:g}, and the reference's is {:g}", got->first, wanted->first));
}

Differences differences_in(const Region& region, GraphInterpreter& reference, GraphInterpreter& candidate) {
  const std::vector<int> ours = significant_nodes(reference.graph(), region.reference_nodes);
  const std::vector<int> theirs = significant_nodes(candidate.graph(), region.candidate_nodes);
  const auto names = [](const Graph& graph, const std::vector<int>& nodes) {
    const std::span first(nodes.data(), std::min<std::size_t>(nodes.size(), 8));
    return join(first, ", ", [&](int number) { return graph.nodes[number].op; }) +
           (first.size() < nodes.size() ? ", ..." : "");
  };
  if (ours.empty() != theirs.empty()) {
    return {text("only the {} runs {}", ours.empty() ? "candidate" : "reference",
                 ours.empty() ? names(candidate.graph(), theirs) : names(reference.graph(), ours))};
  }
  std::vector<std::string> found;
  bool all_matched = ours.size() == theirs.size();
  for (const int number : theirs) {
    const Node& node = candidate.graph().nodes[number];
    const Node* origin = counterpart(node, reference.graph(), ours);
    all_matched &= origin != nullptr;
    if (origin == nullptr && ours.size() == 1 && theirs.size() == 1)
      compare_constants(reference.graph().nodes[ours[0]], reference, node, candidate, found);
    if (origin == nullptr) continue;
    if (theirs.size() == 1 || ours.size() == theirs.size()) compare_attributes(*origin, node, reference.graph(), found);
    // Where nodes were folded together, their weights were too.
    if (ours.size() == theirs.size()) compare_constants(*origin, reference, node, candidate, found);
  }
  if (!found.empty() || all_matched) return {join(found, "; "), !found.empty()};
  return {text("the reference's {} became {}", names(reference.graph(), ours), names(candidate.graph(), theirs))};
}

}  // namespace twinrun
