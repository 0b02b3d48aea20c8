#include "trials/constants.h"

#include <algorithm>
#include <cmath>

#include "graph/operators.h"
#include "graph/use_def.h"

namespace twinrun {
namespace {

/// For each side.
constexpr std::size_t max_compared = 16, max_guessed = 6;

void add_thresholds(std::vector<double>& thresholds, std::span<const double> numbers, std::size_t max_count) {
  const std::size_t limit = thresholds.size() + max_count;
  for (const double number : numbers) {
    const auto is_same = [&](double known) { return static_cast<float>(known) == static_cast<float>(number); };
    if (std::isnormal(number) && std::abs(number) < 1e18 && std::abs(number) != 1 && thresholds.size() < limit &&
        std::ranges::none_of(thresholds, is_same))
      thresholds.push_back(number);
  }
}

void add_sizes(std::vector<ModelConstants::Size>& sizes, std::span<const double> numbers, bool is_bound) {
  const std::size_t limit = sizes.size() + (is_bound ? max_compared : max_guessed + 2);
  for (const double number : numbers) {
    const double size = std::abs(number);
    if (!(size > 2 && size <= (is_bound ? 1e8 : 4096) && size == std::floor(size))) continue;
    const auto value = static_cast<std::int64_t>(size);
    const auto known = std::ranges::find(sizes, value, &ModelConstants::Size::value);
    if (known != sizes.end()) known->is_bound |= is_bound;
    if (known == sizes.end() && sizes.size() < limit) sizes.push_back({value, is_bound});
  }
}

/// A node's attributes and its small constant inputs, also those that are cast first.
std::vector<double> list_numbers(const Graph& graph, const UseDefIndex& use_def, const Node& node) {
  std::vector<double> numbers = numbers_in(node.attributes);
  for (int value_id : node.inputs) {
    if (const int producer = use_def.producer(value_id); producer >= 0 && !use_def.is_data(value_id)) {
      const Node& source = graph.nodes[producer];
      if (operator_of(source).is(Operator::moves) && !source.inputs.empty()) value_id = source.inputs[0];
      if (source.op == "scalar_tensor") numbers.append_range(numbers_in(source.attributes["s"]));
    }
    const auto* constant = graph.values[value_id].constant.get_if<Tensor>();
    if (constant != nullptr && constant->size() <= 4) numbers.append_range(to_doubles(*constant));
  }
  return numbers;
}

}  // namespace

ModelConstants read_constants(const Graph* graph, const std::vector<Branch>& branches,
                              const std::vector<double>& literals) {
  ModelConstants constants;
  std::vector<double> compared;
  std::vector<double> bounds;
  std::vector<double> others;
  for (const Branch& branch : branches) {
    if (!branch.is_size) compared.push_back(branch.bound);
    const bool can_flip = branch.value >= 1 && branch.bound > 1 && branch.bound < 1e9 && branch.bound != branch.value;
    if (branch.is_size && can_flip) constants.size_branches.push_back(branch);
  }
  if (graph != nullptr) {
    const UseDefIndex use_def(*graph);
    others = graph->literals;
    for (const Node& node : graph->nodes) {
      const Operator op = operator_of(node);
      const bool shifts = op.family == Family::roll || op.family == Family::slice || op.family == Family::mod ||
                          op.family == Family::top_k || op.family == Family::split || op.family == Family::trilu;
      if (!op.is(Operator::compares) && !shifts) continue;
      for (const double number : list_numbers(*graph, use_def, node)) {
        // What does not depend on the inputs' elements is computed from their sizes, as a window's mask is.
        const bool is_bound = ((op.is(Operator::compares) || op.family == Family::mod) && !use_def.is_data(node)) ||
                              op.family == Family::trilu || (node.op == "Slice" && number < 0 && use_def.is_data(node));
        (is_bound ? bounds : (shifts ? others : compared)).push_back(number);
      }
    }
  }
  others.append_range(literals);
  add_thresholds(constants.thresholds, compared, max_compared);
  constants.compared_count = constants.thresholds.size();
  add_thresholds(constants.thresholds, others, max_guessed);
  add_sizes(constants.sizes, bounds, true);
  others.append_range(compared);
  add_sizes(constants.sizes, others, false);
  return constants;
}

ModelConstants merge_constants(const ModelConstants& reference, const ModelConstants& candidate) {
  ModelConstants merged;
  for (const ModelConstants* side : {&reference, &candidate}) {
    add_thresholds(merged.thresholds, std::span(side->thresholds).first(side->compared_count), max_compared);
    for (const ModelConstants::Size& size : side->sizes)
      add_sizes(merged.sizes, std::array{static_cast<double>(size.value)}, size.is_bound);
    merged.size_branches.append_range(side->size_branches);
  }
  merged.compared_count = merged.thresholds.size();
  for (const ModelConstants* side : {&reference, &candidate})
    add_thresholds(merged.thresholds, side->thresholds, max_guessed);
  return merged;
}

}  // namespace twinrun
