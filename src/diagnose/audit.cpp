#include "diagnose/audit.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/random.h"
#include "base/text.h"
#include "compare/agreement.h"
#include "compare/channel_error.h"
#include "diagnose/blame.h"
#include "diagnose/matcher.h"
#include "diagnose/quantization_noise.h"
#include "graph/evaluate.h"
#include "graph/operators.h"

namespace twinrun {
namespace {

/// QuantizationNoise moves half of the values by a step, which has 6 times the power of rounding to the nearest level.
/// This margin on top allows 3.7 times the usual error.
constexpr double power_margin = 2.25;
/// Decibels below which clipping, or too few levels, is a wrong scale and no longer a choice of calibration.
constexpr double ruinous = 12;

bool converts(const Operator& op) {
  return op.family == Family::quantize || op.family == Family::dequantize || op.family == Family::dynamic_quantize ||
         op.family == Family::fake_quantize;
}

bool is_finite(const Value& value) {
  const auto* tensor = value.get_if<Tensor>();
  if (tensor == nullptr || is_exact(tensor->dtype())) return true;
  return measure(*tensor, *tensor, {0, 0, true}).expected_nans == 0;
}

/// Whether a value is only part of a layer's result: before its scale, or before a bias that the other side may
/// include.
bool is_partial(const Graph& graph, const UseDefIndex& use_def, int value_id) {
  while (use_def.consumers(value_id).size() == 1) {
    const Node& next = graph.nodes[use_def.consumers(value_id)[0]];
    const Operator op = operator_of(next);
    if (op.family == Family::batch_normalization) return true;
    if (!converts(op) && op.family != Family::cast)
      return op.family == Family::add &&
             !std::ranges::all_of(next.inputs, [&](int input) { return use_def.is_data(input); });
    value_id = next.outputs[0];
  }
  return false;
}

/// The expected values, limited to the range that the actual ones span.
Tensor clipped_like(const Tensor& expected, const Tensor& actual) {
  const auto [low, high] = std::ranges::minmax(to_doubles(actual));
  std::vector<double> values = to_doubles(expected);
  for (double& value : values) value = std::clamp(value, low, high);
  return from_doubles(expected.dtype(), expected.shape(), values);
}

class Auditor {
 public:
  Auditor(const Trace& reference, InterpreterPtr candidate, ExecutablePtr maker, DType precision,
          const std::vector<QuantizedWeight>& weights, std::uint64_t seed)
      : reference_(reference),
        matcher_(reference, 1),
        interpreter_(std::move(candidate)),
        maker_(std::move(maker)),
        graph_(interpreter_->graph()),
        use_def_(graph_),
        states_(graph_.values.size()),
        precision_(precision),
        is_quantized_(precision == DType::int8),
        weights_(weights),
        noise_(*interpreter_, weights, seed) {
    const Value::List initial = initial_values(graph_, reference.inputs());
    for (std::size_t k = 0; k < graph_.inputs.size(); ++k) {
      if (graph_.inputs[k] >= 0 && reference.graph().inputs[k] >= 0)
        states_[graph_.inputs[k]] = {{reference.graph().inputs[k]}};
      if (graph_.inputs[k] >= 0) inputs_.emplace(graph_.inputs[k], initial[graph_.inputs[k]].get<Tensor>());
    }
    for (const int value_id : result_value_ids(graph_)) results_.insert(value_id);
  }

  Audit run() {
    evaluate(*interpreter_, reference_.inputs(),
             [&](int node, const Value::List& inputs, Value::List& outputs) { visit(node, inputs, outputs); });
    for (const auto& [key, layer] : layers_) result_.layers.push_back({layer.culprit, -10 * std::log10(layer.noise)});
    std::ranges::stable_sort(result_.layers, {}, &LayerError::signal_to_noise);
    for (Audit::Fault& fault : result_.faults) fault.cause.levels = levels_;
    return std::move(result_);
  }

 private:
  struct State {
    std::set<int> sources = {};  ///< The reference's values of the paired values that it was last made from.
    bool is_direct = true;       ///< It is paired, or only one quantized layer's own nodes lie in between.
    int blamed = -1;             ///< The node to name for its error.
    int levels_used = 256;       ///< Of the last activation that was quantized on the way.
  };

  struct Layer {
    Culprit culprit;
    double noise = 0;  ///< As a share of the signal's power.
  };

  bool is_incomplete(const Node& node, int value_id) const {
    return (operator_of(node).family == Family::cast && is_quantized_) || is_partial(graph_, use_def_, value_id);
  }

  State inherit(int number, const Value::List& outputs) const {
    const Node& node = graph_.nodes[number];
    const Operator op = operator_of(node);
    State state;
    for (const int value_id : node.inputs) {
      if (!use_def_.is_data(value_id)) continue;
      const State& input = states_[value_id];
      if (state.sources.size() < 16) state.sources.insert(input.sources.begin(), input.sources.end());
      state.is_direct &= input.is_direct;
      state.blamed = std::max(state.blamed, input.blamed);
      state.levels_used = std::min(state.levels_used, input.levels_used);
    }
    const bool is_product = op.rounding == Rounding::product;
    const bool scales = (op.family == Family::mul || op.family == Family::add) && state.blamed >= 0;
    state.is_direct &= is_product || scales || converts(op) || op.is(Operator::moves | Operator::looks_up);
    if (is_product || (state.blamed < 0 && !op.is(Operator::moves))) state.blamed = number;
    if (const auto* levels = outputs[0].get_if<Tensor>();
        levels != nullptr && levels->size() > 0 && op.family == Family::quantize) {
      const auto [low, high] = std::ranges::minmax(to_doubles(*levels));
      state.levels_used = static_cast<int>(high - low) + 1;
    }
    return state;
  }

  void visit(int number, const Value::List& inputs, Value::List& outputs) {
    const Node& node = graph_.nodes[number];
    if (is_quantized_) noise_.follow(number, inputs, outputs);
    if (!use_def_.is_data(node)) return;
    const State inherited = inherit(number, outputs);
    int after = -1;
    for (const int source : inherited.sources) after = std::max(after, reference_.use_def().producer(source));
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const int value_id = node.outputs[k];
      states_[value_id] = inherited;
      const auto* tensor = outputs[k].get_if<Tensor>();
      if (tensor == nullptr || tensor->size() == 0) continue;
      const bool is_noisy = noise_.find_moved(value_id) != nullptr;
      const bool is_result = results_.contains(value_id);
      std::optional<Matcher::Match> match = is_noisy ? std::nullopt : matcher_.find(*tensor, node, after);
      if (match) {
        if (!is_quantized_ && !note_match(number, value_id, *tensor, *match)) continue;
      } else if (is_quantized_ && is_exact(tensor->dtype())) {
        if (is_result) compare_integers(number, value_id, *tensor);
      } else if (is_quantized_ && !is_finite(*tensor) && std::ranges::all_of(inputs, is_finite)) {
        report_nan(number);
      } else if (is_quantized_ && (is_noisy || is_result)) {
        match = compare_value(node, value_id, *tensor);
      }
      if (is_result && is_quantized_ && !is_exact(tensor->dtype())) result_.sensitivities[value_id] = sensitivity_;
      if (!match) continue;
      outputs[k] = cast(matcher_.value(*match), tensor->dtype());
      states_[value_id] = {{match->value_id}};
      matches_.emplace(value_id, std::pair(*match, outputs[k].get<Tensor>().dtype()));
      noise_.forget(value_id);
    }
  }

  /// False if the match may be a coincidence. The tolerance of a 16-bit tensor with outliers also admits its value
  /// before a bias or a residual sum, and substituting that would add the term twice.
  bool note_match(int number, int value_id, const Tensor& tensor, const Matcher::Match& match) {
    const Moments moments = moments_of(tensor, matcher_.value(match));
    const bool is_certain = !states_[value_id].sources.contains(match.value_id) &&
                            !is_partial(graph_, use_def_, value_id) &&
                            !is_partial(reference_.graph(), reference_.use_def(), match.value_id);
    if (!is_certain && moments.error_squares > std::pow(epsilon(precision_), 2) * moments.expected_squares)
      return false;
    rank(number, match.value_id, moments);
    if (is_certain && match.order.empty() && reference_.summary(match.value_id)->header.shape() == tensor.shape())
      result_.matched_values.emplace(match.value_id, value_id);
    return true;
  }

  void add_plain_fault(int node, const std::string& message, const std::string& why) {
    result_.faults.push_back({{.stage = Stage::conversion,
                               .culprits = {culprit_of(graph_.nodes[node])},
                               .why = why,
                               .neighbours = list_neighbors(graph_, {node})},
                              message});
    is_lost_ = true;
  }

  /// A later quantizer turns NaN into some level, so the outputs may not show it.
  void report_nan(int node) {
    const auto ids = std::views::iota(0, static_cast<int>(reference_.graph().values.size()));
    if (is_lost_ || !std::ranges::all_of(ids, [&](int id) {
          return reference_.summary(id) == nullptr || !reference_.use_def().is_data(id) ||
                 is_finite(reference_.value(id));
        }))
      return;
    add_plain_fault(node, "a node gives NaN from finite values, and the reference has none", "");
  }

  /// An integer output is exact, but for as many elements as quantization noise flips.
  void compare_integers(int node, int value_id, const Tensor& tensor) {
    const auto count_differences = [&](const Tensor& other) {
      return other.shape() == tensor.shape() ? measure(tensor, other, {0, 0, true}).mismatches : tensor.size();
    };
    std::optional<std::int64_t> fewest;
    for (const int id : result_value_ids(reference_.graph())) {
      const Trace::TensorSummary* summary = reference_.summary(id);
      if (summary != nullptr && is_exact(summary->header.dtype()) && summary->header.shape() == tensor.shape())
        fewest = std::min(fewest.value_or(tensor.size()), count_differences(reference_.tensor(id)));
    }
    const Tensor* moved = noise_.find_moved(value_id);
    const std::int64_t allowed = moved != nullptr ? (2 * count_differences(*moved)) + 1 + (tensor.size() / 16) : 0;
    if (is_lost_ || !fewest || *fewest <= allowed) return;
    add_plain_fault(node,
                    text("an integer output differs in {} of {}, which no near tie explains", *fewest,
                         counted(tensor.size(), "element")),
                    "");
  }

  Case create_case(int value_id, const Matcher::Match& match) const {
    const auto is_known = [&](int id) { return matches_.contains(id) || inputs_.contains(id); };
    const std::vector<int> nodes = use_def_.nodes_behind({&value_id, 1}, is_known);
    std::map<int, Tensor> inputs;
    for (const int node : nodes) {
      for (const int id : graph_.nodes[node].inputs | std::views::filter(is_known))
        inputs.emplace(id, inputs_.contains(id) ? inputs_.at(id)
                                                : cast(matcher_.value(matches_.at(id).first), matches_.at(id).second));
    }
    return create_layer_case(interpreter_, nodes, inputs, value_id, matcher_.value(match), maker_, DType::int8);
  }

  /// The reference's values that a value could stand for: its sources, and what follows soonest after them.
  std::vector<Matcher::Match> partners_of(int value_id, const Tensor& tensor) const {
    std::vector<int> value_ids(states_[value_id].sources.begin(), states_[value_id].sources.end());
    reference_.use_def().follow_in_order(states_[value_id].sources, 64, [&](const Node& /*node*/, int output) {
      value_ids.push_back(output);
      return true;
    });
    if (results_.contains(value_id))
      std::ranges::copy(result_value_ids(reference_.graph()), std::inserter(value_ids, value_ids.begin()));

    // By their samples, so that only the likeliest are fetched.
    const Sample sample = sample_of(tensor);
    std::multimap<double, Matcher::Match> likeliest;
    std::vector<Matcher::Match> found;
    for (const int other : value_ids) {
      const Trace::TensorSummary* summary = reference_.summary(other);
      if (summary == nullptr || summary->samples.empty() || is_exact(summary->header.dtype()) ||
          summary->header.size() != tensor.size())
        continue;
      double error = 0;
      for (std::size_t k = 0; k < sample.size(); ++k) error += std::abs(sample[k] - summary->samples[0][k]);
      if (found.size() < 3) {
        found.push_back({other, tensor.shape()});
      } else if (std::isfinite(error)) {
        likeliest.insert({error, {other, tensor.shape()}});
      }
    }
    for (const auto& entry : likeliest) {
      if (found.size() < 6) found.push_back(entry.second);
    }
    return found;
  }

  std::optional<Matcher::Match> compare_value(const Node& node, int value_id, const Tensor& tensor) {
    const State& state = states_[value_id];
    const bool must_pair =
        results_.contains(value_id) || (state.is_direct && tensor.size() > 1 && !is_incomplete(node, value_id));
    std::vector<std::pair<Matcher::Match, Moments>> tried;
    for (const Matcher::Match& match : partners_of(value_id, tensor))
      tried.emplace_back(match, moments_of(tensor, matcher_.value(match)));
    if (tried.empty() || is_lost_) return std::nullopt;
    const auto& [nearest, moments] =
        *std::ranges::min_element(tried, {}, [](const auto& entry) { return entry.second.error_squares; });
    const double probed =
        noise_.find_moved(value_id) != nullptr ? moments_of(*noise_.find_moved(value_id), tensor).error_squares : 0;
    const double allowed =
        (power_margin * probed) + (moments.count * std::pow(reference_.tolerance(nearest.value_id).atol, 2));
    const int blamed = state.blamed >= 0 ? state.blamed : use_def_.producer(value_id);

    if (moments.expected_squares > 0) sensitivity_ = std::sqrt(allowed / moments.expected_squares);
    const bool is_static = state.levels_used < 256 || operator_of(node).family == Family::dequantize;
    const bool clips = moments.error_squares > allowed && is_static && must_pair &&
                       moments_of(tensor, clipped_like(matcher_.value(nearest), tensor)).error_squares <= allowed &&
                       moments.cosine() > 0.3;
    if (moments.error_squares <= allowed || clips) {
      if (!must_pair && is_incomplete(node, value_id)) return std::nullopt;
      rank(blamed, nearest.value_id, moments, allowed);
      const Tensor expected = is_static ? clipped_like(matcher_.value(nearest), tensor) : matcher_.value(nearest);
      if (const auto error =
              probed > 0 ? find_channel_error(tensor, expected, std::sqrt(probed / moments.count), 0) : std::nullopt) {
        if (!must_pair) return std::nullopt;
        add_fault(blamed, nearest.value_id, moments, "in its result, " + describe(*error)).cause.cases = {
            create_case(value_id, nearest)};
      }
      if (moments.signal_to_noise() < ruinous && must_pair && (clips || state.levels_used < 16)) {
        add_fault(blamed, nearest.value_id, moments,
                  clips ? "its scale is too small, or its zero point wrong: it clips the values"
                        : text("its scale is too large: the values use {} of its 256 levels", state.levels_used))
            .is_range = true;
      }
      return nearest;
    }
    if (!must_pair) return std::nullopt;

    // Under a wrong scale, the value that was meant is the most alike, and not the nearest.
    const auto& [alike, likeness] =
        *std::ranges::max_element(tried, {}, [](const auto& entry) { return entry.second.cosine(); });
    rank(blamed, alike.value_id, likeness, allowed);
    const double gain = likeness.gain();
    const double offset = (likeness.actual - likeness.expected) / likeness.count;
    std::string why = "a scale, zero point or weight of its is wrong";
    if (std::pow(gain - 1, 2) * likeness.expected_squares > 0.2 * likeness.error_squares)
      why = text("a scale is wrong: its result is about {:.3g} times the reference's", gain);
    if (offset * offset * likeness.count > 0.8 * likeness.error_squares)
      why = text("a zero point is wrong: its result is {:+.3g} from the reference's", offset);
    for (const QuantizedWeight& weight : weights_) {
      if (weight.node == blamed && !weight.deviation.empty()) why = weight.deviation;
    }
    add_fault(blamed, alike.value_id, likeness, why).cause.cases = {create_case(value_id, alike)};
    is_lost_ =
        likeness.cosine() < 0.9;  // It may not be the value that was meant, and what follows would be blamed for that.
    return alike;
  }

  Culprit culprit_for(int node, int partner) const {
    Culprit culprit = culprit_of(graph_.nodes[node]);
    if (const int origin = reference_.use_def().producer(partner); origin >= 0 && culprit.source.empty()) {
      culprit.module = reference_.graph().nodes[origin].module;
      culprit.source = reference_.graph().nodes[origin].source;
    }
    return culprit;
  }

  /// The error of quantising a layer's result counts with that of its weights.
  void rank(int node, int partner, const Moments& moments, double allowed = 0) {
    if (moments.error_squares == 0 || moments.expected_squares == 0) return;
    int key = partner;
    const int origin = reference_.use_def().producer(partner);
    if (is_quantized_ && !layers_.contains(key) && origin >= 0 && converts(operator_of(graph_.nodes[node]))) {
      const std::vector<int>& inputs = reference_.graph().nodes[origin].inputs;
      if (operator_of(reference_.graph().nodes[origin]).rounding == Rounding::exact && !inputs.empty() &&
          layers_.contains(inputs[0]))
        key = inputs[0];
    }
    const double noise = moments.error_squares / moments.expected_squares;
    layers_.try_emplace(key, culprit_for(node, partner)).first->second.noise += noise;
    levels_.push_back({graph_.nodes[node].op, graph_.nodes[node].name, std::sqrt(noise),
                       std::sqrt(allowed / moments.expected_squares)});
  }

  Audit::Fault& add_fault(int node, int partner, const Moments& moments, const std::string& why) {
    if (!levels_.empty()) levels_.back().is_culprit = true;
    const Cause cause{.stage = Stage::conversion,
                      .culprits = {culprit_for(node, partner)},
                      .why = why,
                      .neighbours = list_neighbors(graph_, {node})};
    return result_.faults.emplace_back(
        cause,
        text("a layer's own signal-to-noise is {:.1f} dB, which quantisation does not explain",
             moments.signal_to_noise()),
        false, moments.signal_to_noise());
  }

  const Trace& reference_;
  Matcher matcher_;
  InterpreterPtr interpreter_;
  ExecutablePtr maker_;
  const Graph& graph_;
  UseDefIndex use_def_;
  std::vector<State> states_;
  std::set<int> results_;
  DType precision_;
  bool is_quantized_;
  bool is_lost_ = false;
  const std::vector<QuantizedWeight>& weights_;
  QuantizationNoise noise_;
  std::map<int, Tensor> inputs_;  ///< By the candidate's value, as is the next.
  std::map<int, std::pair<Matcher::Match, DType>> matches_;
  double sensitivity_ = 1;       ///< Of the last value that was compared.
  std::map<int, Layer> layers_;  ///< By the reference's value.
  std::vector<Level> levels_;
  Audit result_;
};

}  // namespace

Result<Audit> audit(Baseline& baseline, const ExecutablePtr& candidate, DType precision,
                    const std::vector<QuantizedWeight>& weights) {
  return try_run([&] {
    const Trial& trial = baseline.trial();
    const InterpreterPtr nodes =
        get_or_throw(create_trial_interpreter(*candidate, trial, true, baseline.reference().timeout()));
    if (!nodes || !nodes->can_replay() || !baseline.interpreter())
      throw Unavailable("a side shows no intermediate values");
    const bool is_quantized = precision == DType::int8;
    std::map<int, Tensor> dequantized;
    for (const QuantizedWeight& weight : weights) {
      if (weight.dequantized) dequantized.emplace(weight.reference_value_id, *weight.dequantized);
    }
    const InterpreterPtr reference = dequantized.empty()
                                         ? baseline.interpreter()
                                         : replace_constants(baseline.interpreter(), std::move(dequantized));
    const Trace trace(reference, trial.inputs, {1, is_quantized ? std::nullopt : std::optional(precision), trial.seed});
    return Auditor(trace, nodes, candidate, precision, weights, trial.seed).run();
  });
}

std::vector<Audit::Fault> find_optimizer_faults(Baseline& baseline, Executable& candidate,
                                                const TrialComparison& comparison) {
  constexpr double allowed_loss = 12;  // Decibels: four times the error.
  constexpr double beyond_doubt = 60;
  const ExecutablePtr plain = candidate.description().stage >= Stage::optimizer
                                  ? call_capability(candidate, &StageSource::get_previous_stage).value_or(nullptr)
                                  : nullptr;
  if (!plain) return {};
  const std::vector<Leaf> results =
      try_run([&] {
        return flatten(get_or_throw(perform(*plain, baseline.trial(), baseline.reference().timeout())).outcome.outputs);
      }).value_or({});
  for (const TrialComparison::Output& output : comparison.outputs) {
    const auto* expected = baseline.results()[output.result].value.get_if<Tensor>();
    if (output.actual_result < 0 || output.actual_result >= std::ssize(results) || expected == nullptr ||
        is_exact(expected->dtype()))
      continue;
    const auto quality = [&](const std::vector<Leaf>& leaves) {
      return moments_of(leaves[output.actual_result].value.get<Tensor>(), *expected).signal_to_noise();
    };
    if (quality(comparison.results) > std::min(quality(results), beyond_doubt) - allowed_loss) continue;
    return {{{.stage = Stage::optimizer,
              .why = text("without {}'s optimiser it is {:.1f} dB", candidate.description().runtime, quality(results)),
              .remedy = call_capability(candidate, &PassControl::describe_remedy, {}).value_or({})},
             text("output \"{}\" has a signal-to-noise of {:.1f} dB", output.name, quality(comparison.results)),
             false,
             quality(comparison.results)}};
  }
  return {};
}

}  // namespace twinrun
