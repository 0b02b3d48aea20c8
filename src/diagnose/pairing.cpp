#include "diagnose/pairing.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "base/attempt.h"
#include "diagnose/matcher.h"
#include "graph/evaluate.h"
#include "graph/operators.h"

namespace twinrun {
namespace {

/// How many unpaired values are suspected at once, how many of the reference's each is tried against, and how many
/// nodes a replacement is followed for.
constexpr std::size_t max_suspects = 24;
constexpr std::size_t max_replacements = 8;
constexpr std::size_t horizon = 24;
/// Past this many, the two are different models, and more findings would not help.
constexpr std::size_t max_regions = 8;

/// Whether a value is read by one node alone, of one of these families.
bool feeds(const Graph& graph, const UseDefIndex& use_def, int value_id, std::initializer_list<Family> families) {
  const std::vector<int>& readers = use_def.consumers(value_id);
  return readers.size() == 1 && std::ranges::count(families, operator_of(graph.nodes[readers[0]]).family) > 0;
}

class Pairer {
 public:
  Pairer(const Trace& reference, GraphInterpreter& candidate, const std::vector<Disagreement>& targets,
         double strictness)
      : reference_(reference),
        matcher_(reference, strictness),
        interpreter_(candidate),
        graph_(candidate.graph()),
        use_def_(graph_),
        targets_(targets),
        values_(initial_values(graph_, reference.inputs())),
        states_(graph_.values.size()),
        done_(graph_.nodes.size()),
        claims_(reference.graph().values.size()),
        budget_(2000 + (4 * std::ssize(graph_.nodes))) {
    for (std::size_t k = 0; k < graph_.inputs.size(); ++k) {
      if (graph_.inputs[k] >= 0 && reference.graph().inputs[k] >= 0)
        claim(graph_.inputs[k], {reference.graph().inputs[k], {}});
    }
    std::vector<int> ends;
    ends.reserve(targets.size());
    for (const Disagreement& target : targets) ends.push_back(target.candidate_value_id);
    order_ = use_def_.nodes_behind(ends, [](int) { return false; });
  }

  Pairing run() {
    while (result_.regions.size() < max_regions && advance()) {
    }
    for (const int node : order_) {
      for (const int value_id : graph_.nodes[node].outputs) {
        result_.values += use_def_.is_data(value_id) ? 1 : 0;
        if (states_[value_id].partner >= 0) ++result_.paired;
        if (states_[value_id].partner >= 0 && !states_[value_id].is_echo &&
            !operator_of(graph_.nodes[node]).is(Operator::moves))
          result_.shared_nodes.push_back(reference_.use_def().producer(states_[value_id].partner));
        const auto region = std::ranges::find(result_.regions, value_id, &Region::candidate_value_id);
        const bool blamed = region != result_.regions.end();
        const int partner = blamed ? region->reference_value_id : states_[value_id].partner;
        if (partner < 0) continue;
        result_.levels.push_back(
            level_of(graph_.nodes[node], reference_, partner, blamed ? region->error : states_[value_id].match.error));
        result_.levels.back().is_culprit = blamed;
      }
    }
    return std::move(result_);
  }

 private:
  struct State {
    int partner = -1;  ///< The reference's value with this value.
    int after = -1;    ///< The reference's last node that this value is known to follow.
    int drift = 0;     ///< The computing nodes since the last paired value.
    bool is_echo =
        false;  ///< A node computed it, yet it pairs with an earlier value. That node may have failed to act.
    Matcher::Match match = {-1, {}};
    std::optional<DType> dropped = {};  ///< Its type, if its value has been let go.
  };

  void claim(int value_id, const Matcher::Match& match) {
    states_[value_id] = {match.value_id, reference_.use_def().producer(match.value_id), 0, false, match};
    ++claims_[match.value_id];
  }

  /// A value that has been let go is fetched again from the reference, or computed again from values that are.
  Value value(int value_id) {
    constexpr int deepest = 64;
    const State& state = states_[value_id];
    if (!state.dropped || state.drift > deepest) return values_[value_id];
    if (state.partner >= 0) return cast(matcher_.value(state.match), *state.dropped);
    const Node& node = graph_.nodes[use_def_.producer(value_id)];
    const auto outputs = try_node(use_def_.producer(value_id), values_of(node.inputs));
    return outputs ? (*outputs)[std::ranges::find(node.outputs, value_id) - node.outputs.begin()] : Value();
  }

  Value::List values_of(const std::vector<int>& value_ids) {
    Value::List values;
    for (const int value_id : value_ids) values.push_back(value(value_id));
    return values;
  }

  /// Keeps the latest of the values that no later node reads, and lets the others go.
  void retire_inputs(int number) {
    for (const int value_id : graph_.nodes[number].inputs) {
      const auto* tensor = values_[value_id].get_if<Tensor>();
      if (tensor == nullptr || tensor->byte_size() < 1024 || use_def_.producer(value_id) < 0 ||
          use_def_.consumers(value_id).back() != number)
        continue;
      retired_.emplace_back(value_id, tensor->byte_size());
      retired_bytes_ += tensor->byte_size();
    }
    for (; retired_bytes_ > Trace::default_budget / 2; retired_.pop_front()) {
      const auto [value_id, size] = retired_.front();
      retired_bytes_ -= size;
      if (const auto* tensor = values_[value_id].get_if<Tensor>()) states_[value_id].dropped = tensor->dtype();
      values_[value_id] = {};
    }
  }

  bool is_settled(int value_id) const { return states_[value_id].partner >= 0 || use_def_.producer(value_id) < 0; }

  /// Runs every node that has not run. True if a fault was fixed, so that there is more to run.
  bool advance() {
    int max_unmatched_nodes = 8;
    for (const int number : order_) {
      if (done_[number]) continue;
      const Node& node = graph_.nodes[number];
      if (!run_node(number)) return substitute_reference_value(node.inputs) || stop_at(number);
      if (overflows(node)) return stop_at(number, true);
      retire_inputs(number);
      if (node.outputs.empty() || states_[node.outputs[0]].drift < max_unmatched_nodes) continue;
      if (substitute_reference_value(node.outputs)) return true;
      max_unmatched_nodes *= 2;
    }
    for (const Disagreement& target : targets_) {
      if (agrees(target, value(target.candidate_value_id)) || blamed_.contains(target.candidate_value_id)) continue;
      if (substitute_reference_value({target.candidate_value_id})) return true;
      blamed_.insert(target.candidate_value_id);
      Region& region =
          add_region(target.candidate_value_id, target.reference_value_id, reference_.value(target.reference_value_id));
      // A node whose value the reference also has is right. What is wrong is that the reference goes on from there.
      const int partner = states_[target.candidate_value_id].partner;
      const auto* shared = partner >= 0 && partner != target.reference_value_id ? reference_.summary(partner) : nullptr;
      // A few booleans are equal to others by chance.
      if (shared != nullptr && shared->header.dtype() != DType::boolean && !region.reference_nodes.empty() &&
          !states_[target.candidate_value_id].is_echo) {
        region.fault_boundary.reset();  // The two values may be equal for these inputs alone.
        std::erase_if(region.candidate_nodes,
                      [&](int number) { return !operator_of(graph_.nodes[number]).is(Operator::moves); });
      }
    }
    return false;
  }

  std::optional<Value::List> try_node(int number, const Value::List& inputs) {
    const auto outputs = try_run([&] { return std::optional(interpreter_.run_node(number, inputs)); }).value_or({});
    return outputs && outputs->size() == graph_.nodes[number].outputs.size() ? outputs : std::nullopt;
  }

  bool run_node(int number) {
    const Node& node = graph_.nodes[number];
    const auto outputs = try_node(number, values_of(node.inputs));
    if (!outputs) return false;
    done_[number] = true;
    State inherited;
    for (const int value_id : node.inputs) {
      inherited.after = std::max(inherited.after, states_[value_id].after);
      inherited.drift = std::max(inherited.drift, states_[value_id].drift);
    }
    inherited.drift += use_def_.is_data(node) && !operator_of(node).is(Operator::moves) ? 1 : 0;
    for (std::size_t k = 0; k < outputs->size(); ++k) {
      const int value_id = node.outputs[k];
      values_[value_id] = (*outputs)[k];
      states_[value_id] = inherited;
      const auto* tensor = (*outputs)[k].get_if<Tensor>();
      if (tensor == nullptr || !use_def_.is_data(value_id)) continue;
      auto match = matcher_.find(*tensor, node, inherited.after);
      // In a wide graph a node runs long after its inputs were made, but soon after the node before it.
      if (!match && latest_ - inherited.after >= Matcher::window) match = matcher_.find(*tensor, node, latest_);
      if (match && (match->order.empty() || !keeps_layout(node, *tensor))) {
        values_[value_id] = cast(matcher_.value(*match), tensor->dtype());
        claim(value_id, *match);
        latest_ = states_[value_id].after;
        states_[value_id].is_echo =
            !operator_of(node).is(Operator::moves) && states_[value_id].after <= inherited.after;
      }
    }
    return true;
  }

  /// Whether a result is laid out as the reference's is. If it looks transposed, that is the fault: a softmax along the
  /// wrong axis of a symmetric matrix does.
  bool keeps_layout(const Node& node, const Tensor& result) const {
    if (node.inputs.empty() || operator_of(node).rounding != Rounding::normalising) return false;
    const State& input = states_[node.inputs[0]];
    return input.partner >= 0 && input.match.order.empty() && input.match.shape == result.shape();
  }

  bool overflows(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](int value_id) {
      const auto* tensor = values_[value_id].get_if<Tensor>();
      return tensor != nullptr && use_def_.is_data(value_id) && !is_settled(value_id) &&
             twinrun::overflows(*tensor, inputs_of(node, values_));
    });
  }

  bool agrees(const Disagreement& target, const Value& value) const {
    const Value wanted = reference_.value(target.reference_value_id);
    const auto* expected = wanted.get_if<Tensor>();
    const auto* actual = value.get_if<Tensor>();
    if (expected == nullptr || actual == nullptr) return false;
    const bool narrowed = item_size(actual->dtype()) == 2 && !is_exact(actual->dtype()) && !is_exact(expected->dtype());
    return actual->shape() == expected->shape() && (actual->dtype() == expected->dtype() || narrowed) &&
           matcher_.error(*actual, *expected, target.reference_value_id) <= 1;
  }

  std::vector<int> open_nodes(const std::vector<int>& value_ids) const {
    return use_def_.nodes_behind(value_ids, [&](int value_id) { return is_settled(value_id); });
  }

  /// The reference's unpaired values that follow soonest after the paired ones that `value` was made from.
  std::vector<int> replacements(int value_id, const Tensor& tensor) const {
    const Graph& graph = reference_.graph();
    const Operator suspect = operator_of(graph_.nodes[use_def_.producer(value_id)]);
    std::set<int> sources;
    for (const int node : open_nodes({value_id})) {
      for (const int input : graph_.nodes[node].inputs) {
        if (states_[input].partner >= 0) sources.insert(states_[input].partner);
      }
    }
    std::vector<int> found;
    reference_.use_def().follow_in_order(sources, 200, [&](const Node& node, int output) {
      const Operator op = operator_of(node);
      if (claims_[output] > 0) return op.is(Operator::moves);
      const Trace::TensorSummary* value = reference_.summary(output);
      if (value == nullptr || is_exact(value->header.dtype()) != is_exact(tensor.dtype())) return true;
      // A batch norm that the candidate has folded into this node can be so near to nothing that the value before it
      // would pass too.
      const bool is_folded =
          feeds(graph, reference_.use_def(), output, {Family::batch_normalization}) &&
          !feeds(graph_, use_def_, value_id, {Family::batch_normalization, Family::mul, Family::sub, Family::cast});
      if (!is_folded && (value->header.size() == tensor.size() || op.name == suspect.name)) found.push_back(output);
      return true;
    });
    // What is made before the last of the sources, as in the branch that a residual skips, is not made from them all.
    int last = -1;
    for (const int source : sources) last = std::max(last, reference_.use_def().producer(source));
    std::ranges::stable_partition(found, [&](int output) { return reference_.use_def().producer(output) > last; });
    // A fused node, such as attention, is many of the reference's. Of the further values, the most alike are tried.
    if (found.size() > max_replacements) {
      const auto further = found.begin() + max_replacements;
      const Sample sample = sample_of(tensor.as_real());
      std::ranges::stable_sort(further, found.end(), {}, [&](int output) { return matcher_.distance(sample, output); });
      found.resize(std::min(found.size(), max_replacements + 2));
    }
    // That a computing node should only have moved its input is the last guess: it also fits where two nodes are alike.
    std::ranges::stable_partition(found, [&](int output) {
      return suspect.is(Operator::moves) ||
             !operator_of(graph.nodes[reference_.use_def().producer(output)]).is(Operator::moves);
    });
    return found;
  }

  /// The first of the reference's values that pairs after `value` is given another value, if any does.
  std::optional<Matcher::Match> match_after(int value_id, int partner, const Tensor& replacement) {
    std::map<int, Value> changed{{value_id, replacement}};
    std::set<int> next(use_def_.consumers(value_id).begin(), use_def_.consumers(value_id).end());
    for (std::size_t runs = 0; !next.empty() && runs < horizon && budget_ > 0;) {
      const int number = next.extract(next.begin()).value();
      if (!std::ranges::binary_search(order_, number)) continue;
      const Node& node = graph_.nodes[number];
      Value::List inputs;
      for (const int input : node.inputs) inputs.push_back(changed.contains(input) ? changed[input] : value(input));
      ++runs;
      --budget_;
      const Value::List outputs = try_node(number, inputs).value_or(Value::List{});
      for (std::size_t k = 0; k < outputs.size(); ++k) {
        const int output = node.outputs[k];
        if (is_settled(output)) continue;
        changed[output] = outputs[k];
        next.insert(use_def_.consumers(output).begin(), use_def_.consumers(output).end());
        const auto* tensor = outputs[k].get_if<Tensor>();
        const auto target = std::ranges::find(targets_, output, &Disagreement::candidate_value_id);
        if (target != targets_.end() && agrees(*target, outputs[k])) {
          const int end = target->reference_value_id;
          return Matcher::Match{end, tensor->shape(), {}, matcher_.error(*tensor, reference_.tensor(end), end)};
        }
        // Moving the replacement, or passing it through unchanged, shows nothing.
        if (tensor == nullptr || !use_def_.is_data(output) || operator_of(node).is(Operator::moves)) continue;
        if (tensor->shape() == replacement.shape() && matcher_.error(*tensor, replacement, partner) <= 1) continue;
        const int after = reference_.use_def().producer(partner);
        auto match = matcher_.find(*tensor, node, after);
        if (match && reference_.use_def().producer(match->value_id) > after && claims_[match->value_id] == 0)
          return match;
      }
    }
    return std::nullopt;
  }

  /// Looks behind `values` for the first value whose replacement makes later ones pair, and replaces it.
  bool substitute_reference_value(const std::vector<int>& value_ids) {
    std::size_t suspects = 0;
    const auto is_trusted = [&](int value_id) { return is_settled(value_id) && !states_[value_id].is_echo; };
    for (const int number : use_def_.nodes_behind(value_ids, is_trusted)) {
      for (const int value_id : graph_.nodes[number].outputs) {
        if (is_trusted(value_id) || !use_def_.is_data(value_id)) continue;
        const Value suspect = value(value_id);
        const auto* tensor = suspect.get_if<Tensor>();
        if (tensor == nullptr) continue;
        if (++suspects > max_suspects) return false;
        if (const auto best = best_replacement(value_id, *tensor)) {
          if (states_[value_id].is_echo) --claims_[states_[value_id].partner];
          add_region(value_id, best->value_id, matcher_.value(*best), best->order);
          values_[value_id] = cast(matcher_.value(*best), tensor->dtype());
          claim(value_id, *best);
          forget_after(value_id);
          return true;
        }
      }
    }
    return false;
  }

  std::optional<Matcher::Match> best_replacement(int value_id, const Tensor& tensor) {
    std::optional<Matcher::Match> best;
    int reached = 0;
    for (const int partner : replacements(value_id, tensor)) {
      std::vector<Matcher::Match> layouts = matcher_.layouts(partner, tensor.shape());
      // Nodes that work element by element go on pairing in any layout, so the one most like the suspect goes first.
      for (Matcher::Match& layout : layouts)
        layout.error = layouts.size() > 1 && layout.shape == tensor.shape()
                           ? measure(tensor, matcher_.value(layout), {}).squared_error
                           : HUGE_VAL;
      std::ranges::stable_sort(layouts, {}, &Matcher::Match::error);
      for (const Matcher::Match& layout : layouts) {
        const auto next = match_after(value_id, partner, cast(matcher_.value(layout), tensor.dtype()));
        // A rival that leads to another value has skipped nodes, as a second softmax or centring may.
        if (!next ||
            (best && (next->error >= best->error / 2 || reference_.use_def().producer(next->value_id) != reached)))
          continue;
        best = {partner, layout.shape, layout.order, next->error};
        reached = reference_.use_def().producer(next->value_id);
      }
      // A later value could only do as well by being much the same.
      const bool rival_possible =
          best && reference_.use_def().producer(partner) <= reference_.use_def().producer(best->value_id) + 3;
      if (best && (best->error == 0 || !rival_possible)) break;
    }
    return best;
  }

  void forget_after(int start) {
    use_def_.follow(start, [&](const Node& node, int /*value_id*/) {
      const auto number = &node - graph_.nodes.data();
      if (!done_[number]) return false;
      done_[number] = false;
      for (const int value_id : node.outputs) {
        if (states_[value_id].partner >= 0) --claims_[states_[value_id].partner];
        states_[value_id] = {};
        values_[value_id] = {};
      }
      return true;
    });
  }

  Region& add_region(int value_id, int partner, const Value& expected, const AxisOrder& order = {}) {
    Region& region = result_.regions.emplace_back();
    region.candidate_value_id = value_id;
    region.reference_value_id = partner;
    region.expected = expected;
    region.candidate_nodes = open_nodes({value_id});
    if (partner >= 0) {
      region.reference_nodes =
          reference_.use_def().nodes_behind({&partner, 1}, [&](int source) { return claims_[source] > 0; });
    }
    for (const int node : region.candidate_nodes) {
      for (const int input : graph_.nodes[node].inputs) {
        if (is_settled(input) && use_def_.is_data(input)) region.inputs[input] = {states_[input].partner, value(input)};
      }
    }
    const Value got = value(value_id);
    const auto* actual = got.get_if<Tensor>();
    const auto* wanted = expected.get_if<Tensor>();
    const bool comparable = actual != nullptr && wanted != nullptr && actual->shape() == wanted->shape();
    region.error = comparable ? matcher_.error(*actual, *wanted, partner) : HUGE_VAL;
    if (!comparable) return region;
    region.fault_boundary = {{value_id, partner, order}, {}, {graph_.values.size(), reference_.graph().values.size()}};
    for (const auto& [input, source] : region.inputs) {
      if (source.reference_value_id >= 0)
        region.fault_boundary->inputs.push_back({input, source.reference_value_id, states_[input].match.order});
    }
    return region;
  }

  /// Ends the run at a node that raised or overflowed.
  bool stop_at(int number, bool overflowed = false) {
    const Node& node = graph_.nodes[number];
    if (node.outputs.empty()) return false;
    const int value_id = node.outputs[0];
    if (!overflowed) values_[value_id] = Tensor();
    const std::vector<int> partners = replacements(value_id, values_[value_id].get<Tensor>());
    const int partner = partners.empty() ? -1 : partners[0];
    Region& region = add_region(value_id, partner, partner < 0 ? Value() : reference_.value(partner));
    region.overflows = overflowed;
    region.raises = !overflowed;
    return false;
  }

  const Trace& reference_;
  Matcher matcher_;
  GraphInterpreter& interpreter_;
  const Graph& graph_;
  UseDefIndex use_def_;
  const std::vector<Disagreement>& targets_;
  std::vector<int> order_;  ///< The nodes that the targets depend on.
  Value::List values_;
  std::deque<std::pair<int, std::size_t>> retired_;  ///< Values, with their sizes.
  std::size_t retired_bytes_ = 0;
  std::vector<State> states_;
  std::vector<bool> done_;
  int latest_ = -1;          ///< The reference's node whose value was paired last.
  std::vector<int> claims_;  ///< How many of the candidate's values are paired with each of the reference's.
  std::set<int> blamed_;
  std::ptrdiff_t budget_;  ///< The nodes left to run on replacements.
  Pairing result_;
};

}  // namespace

bool overflows(const Tensor& result, const Value::List& inputs) {
  const auto has_infinity = [](const Value& value) {
    const auto* tensor = value.get_if<Tensor>();
    return tensor != nullptr && measure(*tensor, *tensor, {0, 0, true}).expected_infinities > 0;
  };
  return result.dtype() == DType::float16 && has_infinity(result) && std::ranges::none_of(inputs, has_infinity);
}

Level level_of(const Node& node, const Trace& reference, int value_id, double error) {
  const Trace::TensorSummary* summary = reference.summary(value_id);
  const double noise =
      summary != nullptr && summary->signal > 0 ? reference.tolerance(value_id).atol / summary->signal : 0;
  return {node.op, node.name.empty() ? node.module : node.name, std::isfinite(error) ? error * noise : error, noise};
}

Pairing pair_values(const Trace& reference, GraphInterpreter& candidate, const std::vector<Disagreement>& targets,
                    double strictness) {
  return Pairer(reference, candidate, targets, strictness).run();
}

}  // namespace twinrun
