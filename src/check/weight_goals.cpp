#include "check/weight_goals.h"

#include "base/text.h"
#include "graph/evaluate.h"
#include "graph/operators.h"
#include "graph/use_def.h"
#include "verdict/value_comparison.h"

namespace twinrun {
namespace {

std::string get_goal_name(const DifferingWeight& weight) { return text("weight \"{}\"", weight.name); }

/// Converters to float16 clamp an additive mask's value, often to -1e4. Its exponential is 0 either way.
bool is_mask_value(const Tensor& constant) { return constant.size() == 1 && is_sentinel(to_doubles(constant)[0]); }

struct NamedConstant {
  int value_id;
  std::string operator_name;  ///< Of the first operator that computes with it.
};

std::map<std::string, NamedConstant> list_named_constants(const Graph& graph) {
  const UseDefIndex use_def(graph);
  std::map<std::string, NamedConstant> constants;
  for (int id = 0; id < std::ssize(graph.values); ++id) {
    const ValueInfo& info = graph.values[id];
    if (info.name.empty() || use_def.producer(id) >= 0 || use_def.is_data(id) || !info.dtype || is_exact(*info.dtype))
      continue;
    use_def.follow(id, [&](const Node& node, int /*value_id*/) {
      const Operator op = operator_of(node);
      if (!op.is(Operator::moves)) constants.try_emplace(info.name, id, op.name);
      return op.is(Operator::moves);
    });
  }
  return constants;
}

}  // namespace

std::vector<DifferingWeight> find_differing_weights(const InterpreterPtr& reference, const InterpreterPtr& candidate) {
  if (!reference || !candidate || reference == candidate || !reference->can_replay()) return {};
  const std::map<std::string, NamedConstant> theirs = list_named_constants(candidate->graph());
  std::vector<DifferingWeight> weights;
  for (const auto& [name, ours] : list_named_constants(reference->graph())) {
    const auto other = theirs.find(name);
    if (other == theirs.end() || other->second.operator_name != ours.operator_name ||
        reference->graph().values[ours.value_id].shape != candidate->graph().values[other->second.value_id].shape)
      continue;
    const std::optional<Tensor> expected = as_tensor(reference->constant(ours.value_id));
    const std::optional<Tensor> actual = as_tensor(candidate->constant(other->second.value_id));
    if (!expected || !actual || expected->shape() != actual->shape()) continue;
    const DType coarsest = epsilon(actual->dtype()) > epsilon(expected->dtype()) ? actual->dtype() : expected->dtype();
    const std::int64_t count =
        measure(*actual, *expected, {std::max(epsilon(coarsest), 1e-4), tiniest(coarsest), true}).mismatches;
    if (count > 0 && !(is_mask_value(*expected) && is_mask_value(*actual)))
      weights.push_back({name, ours.value_id, *expected, *actual, count});
  }
  const auto is_rewritten = [](const DifferingWeight& weight) {
    return weight.expected.size() > 1 && 2 * weight.differing_count > weight.expected.size();
  };
  if (std::ranges::count_if(weights, is_rewritten) > 2) std::erase_if(weights, is_rewritten);
  return weights;
}

std::vector<InputGenerator> create_row_generators(const std::vector<DifferingWeight>& weights, const Profile& profile) {
  std::vector<InputGenerator> generators;
  for (const DifferingWeight& weight : weights) {
    const auto indexes = [&](const InputProfile& input) {
      return std::ranges::contains(input.tables, weight.value_id);
    };
    if (weight.expected.rank() == 0 || std::ranges::none_of(profile, indexes)) continue;
    const std::int64_t row_length = weight.expected.size() / weight.expected.shape()[0];
    std::vector<double> rows;
    for (const Element& element : measure(weight.actual, weight.expected, {0, 0, true}).worst) {
      const std::int64_t row = element.position / row_length;
      rows.push_back(static_cast<double>(row));
    }
    generators.push_back(
        {Rank::always, InputGenerator::Group::alone, InputGenerator::indices,
         text("looks up the rows in which \"{}\" differs, such as {:g}", weight.name, rows.front()),
         [rows](const GeneratorContext& context) { return create_choice_pattern(context, 0.7, rows); }});
  }
  return generators;
}

WeightGoals::WeightGoals(InterpreterPtr reference, std::vector<DifferingWeight> weights, Coverage& coverage)
    : reference_(std::move(reference)), open_(std::move(weights)) {
  for (const DifferingWeight& weight : open_) {
    coverage.set_unmet(get_goal_name(weight), true,
                       text("it differs between the two sides in {} of {}, and no trial's outputs depend on those. "
                            "Give a sample that reaches them with --inputs",
                            weight.differing_count, counted(weight.expected.size(), "element")));
  }
}

void WeightGoals::observe(Baseline& baseline, std::optional<DType> precision, Coverage& coverage) {
  if (!baseline.trial().is(Trial::typical)) return;
  std::erase_if(open_, [&](const DifferingWeight& weight) {
    if (remaining_runs_-- <= 0) return false;
    const Tensor replacement = cast(weight.actual.to(weight.expected.device()), weight.expected.dtype());
    const std::vector<Leaf> results =
        try_run([&] {
          return flatten(evaluate(*replace_constants(reference_, {{weight.value_id, replacement}}),
                                  baseline.trial().inputs, nullptr)
                             .outputs);
        }).value_or({});
    for (const std::size_t result : baseline.list_compared_results()) {
      const std::optional<Tensor> moved = result < results.size() ? as_tensor(results[result].value) : std::nullopt;
      const Value& expected = baseline.get_result(result).value;
      const ErrorBound& bound = baseline.get_estimator(get_bound_precision(expected, precision)).get_bound(result);
      if (!moved || (moved->shape() == bound.expected().shape() &&
                     measure(*moved, bound.expected(), bound.tolerance()).mismatches == 0))
        continue;
      coverage.set_met(get_goal_name(weight));
      return true;
    }
    return false;
  });
}

}  // namespace twinrun
