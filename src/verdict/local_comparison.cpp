#include "verdict/local_comparison.h"

#include <algorithm>
#include <list>

#include "base/text.h"
#include "compare/agreement.h"
#include "compare/channel_error.h"
#include "graph/operators.h"
#include "graph/use_def.h"
#include "tolerance/perturber.h"
#include "verdict/effect.h"
#include "verdict/value_comparison.h"

namespace twinrun {
namespace {

/// A few nodes lie between two paired values, so the runs estimate their error closely.
constexpr double local_rms_margin = 2;

/// For the float32 parts of a mixed graph. Few runs are made, and no last-bit run among them.
constexpr double float32_margin = 16;

/// How many pairs may turn out to be other values on the two sides, before the names are taken to mean nothing.
constexpr int max_unpaired_count = 3;

/// A float32 value that is off by less than 1e-4 of itself may come from a rough but correct kernel.
constexpr double max_faulty_decibels = 80;
constexpr int max_effect_runs = 4;

struct PairedValue {
  std::string key;
  int candidate_id;
  std::optional<Tensor> actual = {};
  bool is_low_precision = false;  ///< The candidate uses such a type on its way here from the paired values before.
};
/// By the reference's value.
using PairedValues = std::map<int, PairedValue>;

[[noreturn]] void throw_unsupported(const std::string& reason) {
  throw ModelError(ModelError::Kind::unsupported, reason);
}

/// Pairs the floats at the boundaries of modules that both sides have, and in two files the values of one name.
PairedValues pair_by_name(const Graph& reference, const Graph& candidate) {
  const auto list_names = [](const Graph& graph) {
    std::map<std::string, int> names = graph.module_values;
    for (const Node& node : graph.nodes) {
      for (const int id : node.outputs) {
        if (graph.module_values.empty() && !graph.values[id].name.empty()) names.emplace(graph.values[id].name, id);
      }
    }
    return names;
  };
  const std::map<std::string, int> theirs = list_names(candidate);
  const UseDefIndex use_def(reference);
  PairedValues pairs;
  for (const auto& [key, id] : list_names(reference)) {
    if (!theirs.contains(key) || use_def.producer(id) < 0) continue;
    // Of the keys of one value, a module's output says most, and the innermost module's most of all.
    const auto get_rank = [](const std::string& name) { return std::pair(name.contains(":output"), name.find(':')); };
    const auto [entry, is_new] = pairs.try_emplace(id, key, theirs.at(key));
    if (!is_new && get_rank(key) > get_rank(entry->second.key)) entry->second = {key, theirs.at(key)};
  }
  // A fused module leaves identities in place of the others, so its result stands for the last of the reference's.
  std::map<int, int> last_ids;
  for (const auto& [id, pair] : pairs) last_ids[pair.candidate_id] = id;
  std::erase_if(pairs, [&](const auto& entry) { return last_ids.at(entry.second.candidate_id) != entry.first; });
  return pairs;
}

void read_candidate_values(GraphInterpreter& candidate, const Inputs& inputs, PairedValues& pairs) {
  std::multimap<int, PairedValue*> by_id;
  for (auto& [id, pair] : pairs) by_id.emplace(pair.candidate_id, &pair);
  const Graph& graph = candidate.graph();
  std::vector<bool> is_rounded(graph.values.size());
  const auto has_low_precision = [](const Value& value) {
    return value.get_if<Tensor>() != nullptr && is_low_precision(value.get<Tensor>().dtype());
  };
  evaluate(candidate, inputs, [&](int index, const Value::List& operands, Value::List& outputs) {
    const Node& node = graph.nodes[index];
    const bool rounds = std::ranges::any_of(operands, has_low_precision) ||
                        std::ranges::any_of(outputs, has_low_precision) ||
                        std::ranges::any_of(node.inputs, [&](int id) {
                          return is_rounded[id] || is_low_precision(graph.values[id].dtype.value_or(DType::float32));
                        });
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const auto* tensor = outputs[k].get_if<Tensor>();
      // A paired value is replaced on the reference's side, so its error ends there.
      is_rounded[node.outputs[k]] = rounds && !by_id.contains(node.outputs[k]);
      for (auto [entry, end] = by_id.equal_range(node.outputs[k]); entry != end; ++entry) {
        if (tensor == nullptr || is_exact(tensor->dtype()) || tensor->size() == 0) continue;
        entry->second->actual = *tensor;
        entry->second->is_low_precision = rounds;
      }
    }
  });
  std::erase_if(pairs, [](const auto& entry) { return !entry.second.actual; });
  // No dtype shows a format such as TF32, or what a runtime computes in by default.
  if (std::ranges::none_of(pairs, [](const auto& entry) { return entry.second.is_low_precision; })) {
    for (auto& [id, pair] : pairs) pair.is_low_precision = true;
  }
}

/// Calls `visit` on each paired output of a node, and then replaces that with the candidate's value.
template <class Visit>
void substitute(const PairedValues& pairs, const Node& node, Value::List& outputs, Visit visit) {
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    const auto pair = pairs.find(node.outputs[k]);
    const auto* tensor = outputs[k].get_if<Tensor>();
    if (pair == pairs.end() || tensor == nullptr || is_exact(tensor->dtype()) ||
        tensor->shape() != pair->second.actual->shape())
      continue;
    visit(pair->first, *tensor);
    outputs[k] = cast(pair->second.actual->to(tensor->device()), tensor->dtype());
  }
}

/// For each of the reference's nodes, whether it leads to a paired value that the candidate computes in low precision.
std::vector<bool> find_low_precision_nodes(const Graph& graph, const PairedValues& pairs) {
  std::vector<bool> values(graph.values.size());
  std::vector<bool> nodes(graph.nodes.size());
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    nodes[index] = std::ranges::any_of(
        node.outputs, [&](int id) { return pairs.contains(id) ? pairs.at(id).is_low_precision : values[id]; });
    for (const int id : nodes[index] ? node.inputs : std::vector<int>{}) values[id] = true;
  }
  return nodes;
}

struct ValueMismatch {
  int value_id;
  std::string message;
  Tensor expected;
};

/// Whether one product, and nothing else that rounds, computes a value from the paired ones before it.
bool is_linear_layer(const Graph& graph, const PairedValues& pairs, int id) {
  std::vector<int> nodes = UseDefIndex(graph).nodes_behind({&id, 1}, [&](int other) { return pairs.contains(other); });
  std::erase_if(nodes, [&](int node) { return operator_of(graph.nodes[node]).is(Operator::moves); });
  return nodes.size() == 1 && operator_of(graph.nodes[nodes[0]]).rounding == Rounding::product;
}

/// The values that are outside the bounds which `run_count` perturbation runs give them.
std::vector<ValueMismatch> find_mismatches(GraphInterpreter& reference, const Trial& trial, const PairedValues& pairs,
                                           DType precision, int weight_bits, int run_count,
                                           std::map<int, double>& signal_to_noise) {
  struct Run {
    Perturber coarse, fine;
    Evaluation evaluation;
  };
  const Graph& graph = reference.graph();
  const std::vector<bool> is_coarse = find_low_precision_nodes(graph, pairs);
  std::list<Run> runs;
  for (int run = 0; run < run_count; ++run) {
    Perturber coarse({trial.seed + run, precision, 1, run % 2 == 1 && precision != DType::int8, weight_bits});
    Inputs inputs = trial.inputs;
    for (Tensor& input : inputs) input = is_low_precision(input.dtype()) ? input : coarse.input(input);
    runs.emplace_back(coarse, Perturber({trial.seed + run}), Evaluation(reference, inputs));
  }
  std::vector<ValueMismatch> mismatches;
  evaluate(reference, trial.inputs, [&](int index, const Value::List& /*inputs*/, Value::List& outputs) {
    std::map<int, ErrorBound> bounds;
    substitute(pairs, graph.nodes[index], outputs, [&](int id, const Tensor& expected) {
      bounds.try_emplace(id, expected, pairs.at(id).is_low_precision ? precision : DType::float32);
    });
    for (Run& run : runs) {
      run.evaluation.advance([&](int node, const Value::List& inputs, Value::List& results) {
        (is_coarse[node] ? run.coarse : run.fine).node(reference, node, inputs, results);
        substitute(pairs, graph.nodes[node], results, [&](int id, const Tensor& perturbed) {
          const bool is_low = pairs.at(id).is_low_precision && precision != DType::float32;
          bounds.at(id).widen_elements(perturbed, is_low ? perturbation_margin : float32_margin);
          bounds.at(id).widen_overall(perturbed, is_low ? ErrorBound::Margin{perturbation_margin, local_rms_margin}
                                                        : ErrorBound::Margin{float32_margin, float32_margin});
        });
      });
    }
    for (const auto& [id, bound] : bounds) {
      const PairedValue& pair = pairs.at(id);
      const ErrorBound::Assessment found = bound.assess(*pair.actual, {true, true, true, true});
      if (found.statistics.max_absolute == 0) continue;
      if (run_count == 0)
        signal_to_noise[pair.candidate_id] = moments_of(*pair.actual, bound.expected()).signal_to_noise();
      const std::string subject = text("on the candidate's own inputs, value \"{}\"", pair.key);
      // An overflow to infinity that the outputs do not show is an additive mask's.
      if (found.mismatch_count > found.statistics.nonfinite_mismatches) {
        mismatches.emplace_back(id, describe_mismatch(subject, found, bound), bound.expected());
      } else if (const std::optional<double> gain =
                     is_low_precision(precision) && pair.is_low_precision
                         ? find_centered_gain(*pair.actual, bound.expected(), epsilon(precision))
                         : std::nullopt;
                 gain && is_linear_layer(graph, pairs, id)) {
        mismatches.emplace_back(id, text("{} varies {:.4g} times as much as the reference's", subject, 1 + *gain),
                                bound.expected());
      }
    }
  });
  return mismatches;
}

/// Adds the values that were paired by content, and the outputs.
void add_unnamed_pairs(PairedValues& pairs, const Graph& reference, const Graph& candidate,
                       std::map<int, int> matched_values, const TrialComparison& comparison) {
  const std::vector<Leaf> ours = flatten(reference.outputs);
  const std::vector<Leaf> theirs = flatten(candidate.outputs);
  for (const TrialComparison::Output& output : comparison.outputs) {
    if (output.result < ours.size() && output.actual_result >= 0 && output.actual_result < std::ssize(theirs))
      matched_values[static_cast<int>(ours[output.result].value.get<std::int64_t>())] =
          static_cast<int>(theirs[output.actual_result].value.get<std::int64_t>());
  }
  const UseDefIndex use_def(reference);
  for (const auto& [id, other] : matched_values) {
    const std::string& name = candidate.values[other].name;
    if (use_def.producer(id) >= 0)
      pairs.try_emplace(id, name.empty() ? reference.nodes[use_def.producer(id)].op : name, other);
  }
}

/// Whether the outputs would be far worse than they are if nothing later undid the error of one value, as happens
/// where a scale has been moved from one module to the next.
bool is_compensated(Baseline& baseline, const PairedValues& pairs, int id, const TrialComparison& comparison) {
  GraphInterpreter& reference = *baseline.interpreter();
  const PairedValues only{{id, pairs.at(id)}};
  const Outcome outcome =
      evaluate(reference, baseline.trial().inputs, [&](int node, const Value::List& /*inputs*/, Value::List& outputs) {
        substitute(only, reference.graph().nodes[node], outputs, [](int /*id*/, const Tensor& /*expected*/) {});
      });
  const auto moved = baseline.pair_results(outcome) | std::ranges::to<std::map>();
  return std::ranges::any_of(comparison.outputs, [&](const TrialComparison::Output& output) {
    if (output.actual_result < 0 || !moved.contains(output.result)) return false;
    const Tensor expected = *as_tensor(baseline.get_result(output.result).value);
    const auto get_error = [&](const Tensor& actual) {
      return actual.shape() == expected.shape() ? measure(actual, expected, {0, HUGE_VAL, true}).rms_error() : HUGE_VAL;
    };
    return get_error(moved.at(output.result)) >
           2 * get_error(*as_tensor(comparison.results[output.actual_result].value));
  });
}

}  // namespace

Result<LocalComparison> compare_locally(Baseline& baseline, Executable& candidate, DType precision,
                                        const TrialComparison& comparison, int weight_bits,
                                        const std::map<int, int>& matched_values) {
  return try_run([&] {
    const Trial& trial = baseline.trial();
    LocalComparison result;
    result.candidate = get_or_throw(create_trial_interpreter(candidate, trial, true, baseline.reference().timeout()));
    if (!result.candidate || !result.candidate->can_replay() || result.candidate->graph().calls_opaque_kernel)
      throw_unsupported("the candidate shows no intermediate values");
    result.reference = baseline.interpreter();
    if (!result.reference) throw_unsupported("the reference shows no intermediate values");
    const Graph& ours = result.reference->graph();
    const Graph& theirs = result.candidate->graph();
    PairedValues pairs = pair_by_name(ours, theirs);
    if (pairs.empty() && matched_values.empty()) throw_unsupported("the two sides have no module or value of one name");
    const bool pairs_by_content =
        pairs.empty() || (!result.candidate->is_recording() && pairs.size() < matched_values.size() / 2);
    add_unnamed_pairs(pairs, ours, theirs, pairs_by_content ? matched_values : std::map<int, int>{}, comparison);
    read_candidate_values(*result.candidate, trial.inputs, pairs);
    // Content does not tell a value before a cast from the one after it.
    for (auto& [id, pair] : pairs) pair.is_low_precision |= precision == DType::int8 || pairs_by_content;
    if (pairs.empty()) throw_unsupported("the two sides have no float value in common");

    const auto find = [&](int run_count) {
      return find_mismatches(*result.reference, trial, pairs, precision, weight_bits, run_count,
                             result.signal_to_noise);
    };
    std::vector<ValueMismatch> mismatches = find(0);
    if (precision == DType::float32 && !comparison.has_fault()) {
      int remaining_runs = max_effect_runs;
      const auto has_effect = [&](const ValueMismatch& mismatch) {
        const Tensor& actual = *pairs.at(mismatch.value_id).actual;
        return moments_of(actual, mismatch.expected).signal_to_noise() < max_faulty_decibels && remaining_runs-- > 0 &&
               reaches_outputs(baseline, comparison, mismatch.value_id, actual, mismatch.expected);
      };
      if (std::ranges::none_of(mismatches, has_effect)) mismatches.clear();
    }
    for (int attempt = 0; !mismatches.empty(); ++attempt) {
      mismatches = find(4);
      if (mismatches.empty() || !is_compensated(baseline, pairs, mismatches.front().value_id, comparison)) break;
      if (attempt == max_unpaired_count)
        throw_unsupported(text("\"{}\" is another value on each side", pairs.at(mismatches.front().value_id).key));
      result.signal_to_noise.erase(pairs.at(mismatches.front().value_id).candidate_id);
      pairs.erase(mismatches.front().value_id);
    }
    result.paired_count = static_cast<int>(pairs.size());

    std::map<int, Tensor> known;  // By the candidate's value.
    for (const auto& [id, pair] : pairs) known.emplace(pair.candidate_id, *pair.actual);
    const Value::List initial = initial_values(theirs, trial.inputs);
    for (const int id : theirs.inputs) {
      if (id >= 0) known.emplace(id, initial[id].get<Tensor>());
    }
    const UseDefIndex our_index(ours);
    const UseDefIndex their_index(theirs);
    for (auto& [id, message, expected] : mismatches) {
      const int candidate_id = pairs.at(id).candidate_id;
      LocalMismatch& mismatch = result.mismatches.emplace_back(
          std::move(message), our_index.nodes_behind({&id, 1}, [&](int other) { return pairs.contains(other); }),
          their_index.nodes_behind({&candidate_id, 1}, [&](int other) { return known.contains(other); }), id,
          candidate_id, expected);
      for (const int node : mismatch.candidate_nodes) {
        for (const int input : theirs.nodes[node].inputs) {
          if (known.contains(input)) mismatch.inputs.emplace(input, known.at(input));
        }
      }
    }
    return result;
  });
}

}  // namespace twinrun
