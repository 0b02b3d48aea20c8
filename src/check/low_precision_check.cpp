#include "check/low_precision_check.h"

#include <ranges>

#include "base/text.h"
#include "compare/agreement.h"
#include "diagnose/blame.h"
#include "diagnose/overflow.h"
#include "graph/operators.h"
#include "verdict/sensitivity.h"
#include "verdict/value_comparison.h"

namespace twinrun {
namespace {

constexpr const char* layer_goal = "each layer on its own";
/// Inputs up to this many times the example's are plausible, so an overflow on them is a fault on any runtime.
constexpr double plausible_growth = 4;
/// Past this, only a trial whose values have squares that float16 holds is compared.
constexpr double max_unconditional_growth = 10;
constexpr double largest_safe_half = 255;

double get_largest(const Value& value) {
  const auto* tensor = value.get_if<Tensor>();
  return tensor != nullptr && !is_exact(tensor->dtype()) ? measure(*tensor, *tensor, {0, 0, true}).max_expected : 0;
}

/// The dtypes of the values that the outputs are computed from, or of the products alone among those.
std::set<DType> list_live_dtypes(const Graph& graph, bool only_products) {
  std::set<DType> dtypes;
  std::vector<int> outputs;
  for (const Leaf& leaf : flatten(graph.outputs)) outputs.push_back(static_cast<int>(leaf.value.get<std::int64_t>()));
  for (const int index : UseDefIndex(graph).nodes_behind(outputs, [](int) { return false; })) {
    const Node& node = graph.nodes[index];
    if (only_products && operator_of(node).rounding != Rounding::product) continue;
    for (const std::vector<int>& ids : {node.inputs, node.outputs}) {
      for (const int id : ids) dtypes.insert(graph.values[id].dtype.value_or(DType::float32));
    }
  }
  return dtypes;
}

std::vector<LayerError> rank_layers(const LocalComparison& local) {
  const Graph& graph = local.candidate->graph();
  const UseDefIndex use_def(graph);
  std::vector<LayerError> layers;
  for (const auto& [id, decibels] : local.signal_to_noise) {
    if (use_def.producer(id) >= 0 && std::isfinite(decibels))
      layers.push_back({culprit_of(graph.nodes[use_def.producer(id)]), decibels});
  }
  std::ranges::stable_sort(layers, {}, &LayerError::signal_to_noise);
  return layers;
}

}  // namespace

std::optional<DType> choose_precision(const Candidate& candidate, const ModelAnalysis& analysis,
                                      ReferenceSource& source) {
  if (candidate.precision || candidate.is_converted) return candidate.precision;
  const std::optional<DType> declared = candidate.runner->description().precision;
  const std::optional<DType> own = source.reference().runner().description().precision;
  if (!analysis.interpreter || declared == DType::int8) return declared != own ? declared : std::nullopt;
  // Without weights of that type, as under autocast, only products show that it is meant.
  const std::set<DType> live = list_live_dtypes(analysis.interpreter->graph(), !declared);
  const InterpreterPtr& reference = source.get_analysis().interpreter;
  const std::set<DType> usual = reference ? list_live_dtypes(reference->graph(), false) : std::set<DType>{};
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    if (live.contains(dtype)) return dtype != own && !usual.contains(dtype) ? std::optional(dtype) : std::nullopt;
  }
  return std::nullopt;
}

std::string get_precision_name(DType precision, int weight_bits) {
  if (precision != DType::int8 || weight_bits >= 8) return std::string(name(precision));
  return weight_bits == 5 ? "float8" : text("int{}", weight_bits);
}

void LowPrecisionCheck::prepare(const InterpreterPtr& reference, const InterpreterPtr& candidate, const Trial& example,
                                const ExecutablePtr& runner) {
  candidate_ = candidate;
  if (policy_.precision != DType::int8 || !reference || !candidate || candidate->is_recording() ||
      !reference->can_replay())
    return;
  const std::vector<Node>& nodes = candidate->graph().nodes;
  weights_ = try_run([&] { return compare_quantized_weights(*reference, *candidate, example.inputs); }).value_or({});
  policy_.is_audited = !weights_.empty() || std::ranges::any_of(nodes, involves_quantization);
  is_calibrated_ = !policy_.is_audited || std::ranges::any_of(nodes, [](const Node& node) {
    return operator_of(node).family == Family::quantize || operator_of(node).family == Family::fake_quantize;
  });
  for (const QuantizedWeight& weight : weights_) {
    policy_.weight_bits = std::min(policy_.weight_bits, weight.bits);
    if (weight.is_corrupt)
      add_fault(example, runner,
                {{.stage = Stage::conversion, .culprits = {culprit_of(nodes[weight.node])}, .why = weight.deviation},
                 "a quantized weight is not the reference's, rounded"});
  }
}

std::string LowPrecisionCheck::find_exclusion(const Trial& trial) const {
  if (policy_.precision == DType::int8) {
    const bool is_usual = trial.is(Trial::typical | Trial::new_shape) || !trial.history.empty();
    if (trial.is(Trial::special) || (!is_usual && trial.growth > (is_calibrated_ ? 1 : 100)))
      return "a quantized model is calibrated for inputs like the example. Give others with --inputs";
  }
  const bool takes_half = std::ranges::contains(trial.inputs, DType::float16, &Tensor::dtype);
  const bool is_too_large = trial.growth > 200 && (takes_half || policy_.precision == DType::float16);
  return is_too_large || (takes_half && trial.growth < 1e-3)
             ? "such values leave the range of float16. To check some, give them with --inputs"
             : "";
}

bool LowPrecisionCheck::is_out_of_range(Baseline& baseline, const TrialComparison& comparison) const {
  const Trial& trial = baseline.trial();
  if (policy_.precision != DType::float16 || trial.growth <= max_unconditional_growth || !comparison.has_fault())
    return false;
  const InterpreterPtr& reference = baseline.interpreter();
  if (!reference) return true;
  double largest = std::ranges::fold_left(
      trial.inputs, 0.0, [](double most, const Tensor& input) { return std::max(most, get_largest(input)); });
  const auto observe = [&](int /*node*/, const Value::List& /*inputs*/, Value::List& outputs) {
    for (const Value& output : outputs) largest = std::max(largest, get_largest(output));
  };
  return !try_run([&] { return evaluate(*reference, trial.inputs, observe); }) || largest > largest_safe_half;
}

void LowPrecisionCheck::observe(Baseline& baseline, const Trial& trial, const ExecutablePtr& variant,
                                const TrialComparison& comparison) {
  if (comparison.has_fault() || diagnoser_.is_finished()) return;
  if (policy_.is_audited) {
    if (is_audit_due(baseline, trial, comparison)) audit_layers(baseline, trial, variant, comparison);
    return;
  }
  if (trial.number == 0) compare_layers(baseline, trial, variant, comparison);
  const bool is_larger = 1 < trial.growth && trial.growth <= plausible_growth && !trial.is(Trial::special);
  if (policy_.precision == DType::float16 && !has_fault_ && trial.history.empty() &&
      ((trial.is(Trial::given) && trial.number < 3) ||
       (is_larger && (baseline.reference().is_small() || !std::exchange(has_tested_larger_inputs_, true)))))
    test_range(baseline, trial, variant);
}

void LowPrecisionCheck::add_fault(const Trial& trial, const ExecutablePtr& variant, Audit::Fault fault) {
  const bool is_waived = fault.is_range && !trial.is(Trial::given);
  evidence_.comparisons.push_back({trial.number, fault.message, is_waived ? 0 : 1, is_waived ? 1 : 0,
                                   is_waived ? WaiverKind::overflow : WaiverKind::none});
  diagnoser_.add(trial, variant, std::move(fault.cause), fault.message,
                 is_waived ? Finding::Severity::edge : Finding::Severity::fault);
  if (!result_.trial_results.empty()) result_.trial_results.back().verdict = Verdict::differs;
  has_fault_ |= !is_waived;
}

void LowPrecisionCheck::test_range(Baseline& baseline, const Trial& trial, const ExecutablePtr& variant) {
  // A recording shows what the candidate really computed, so its outputs have shown any overflow.
  if (!candidate_ || candidate_->is_recording() || !candidate_->can_replay()) return;
  if (std::optional<Cause> cause =
          try_run([&] { return find_overflow(*candidate_, baseline.trial().inputs); }).value_or(std::nullopt))
    add_fault(trial, variant,
              {std::move(*cause),
               "a node overflows float16. This runtime hides that by computing in float32, and others do not"});
}

void LowPrecisionCheck::compare_layers(Baseline& baseline, const Trial& trial, const ExecutablePtr& variant,
                                       const TrialComparison& comparison) {
  std::optional<DType> precision;
  for (const TrialComparison::Output& output : comparison.outputs) {
    const Value& expected = baseline.get_result(output.result).value;
    const std::optional<DType> own = get_bound_precision(expected, policy_.precision);
    if (!own || !(is_low_precision(*own) || own == DType::int8)) continue;
    // Equal indices or labels can come from values that differ.
    if (output.error > 0 || policy_.precision) precision = own;
    const auto* tensor = expected.get_if<Tensor>();
    if (output.actual_result >= 0 && tensor != nullptr && !is_exact(tensor->dtype()) && !is_complex(tensor->dtype()))
      result_.sensitivity[output.name] = measure_sensitivity(baseline, comparison, output, policy_);
  }
  // The user's own tolerance says how much error is acceptable, wherever it comes from.
  if (policy_.rtol.all || policy_.atol.all || !baseline.reference().has_graph()) return;
  const auto has_modules = [](const InterpreterPtr& side) { return side && !side->graph().module_values.empty(); };
  if (!precision) {
    // Outputs can be nearly insensitive to a module, as to the keys of an attention that is almost uniform.
    if (!has_modules(candidate_) || std::ranges::none_of(comparison.outputs, &TrialComparison::Output::error)) return;
    if (const Result<LocalComparison> local = compare_locally(baseline, *variant, DType::float32, comparison))
      add_local_mismatches(trial, variant, *local, DType::float32);
    return;
  }
  const bool pairs_by_module =
      has_modules(candidate_) && has_modules(baseline.interpreter()) &&
      std::ranges::any_of(candidate_->graph().module_values | std::views::keys, [&](const std::string& key) {
        return baseline.interpreter()->graph().module_values.contains(key);
      });
  const Audit found = policy_.precision && precision != DType::int8 && !pairs_by_module
                          ? audit(baseline, variant, *precision, {}).value_or({})
                          : Audit{};
  const Result<LocalComparison> local =
      compare_locally(baseline, *variant, *precision, comparison, policy_.weight_bits, found.matched_values);
  result_.layers = local && pairs_by_module ? rank_layers(*local) : found.layers;
  if (!local) {
    return coverage_.set_unmet(
        layer_goal, local.error().kind != ModelError::Kind::unsupported,
        text("only the outputs were compared, at the rounding of {}: {}",
             get_precision_name(*precision, policy_.weight_bits), summarize_error(local.error().what())));
  }
  coverage_.set_met(layer_goal);
  has_compared_layers_ = true;
  add_local_mismatches(trial, variant, *local, *precision);
}

void LowPrecisionCheck::add_local_mismatches(const Trial& trial, const ExecutablePtr& variant,
                                             const LocalComparison& local, DType precision) {
  for (const LocalMismatch& mismatch : local.mismatches)
    evidence_.comparisons.push_back({trial.number, mismatch.message, 1});
  if (local.mismatches.empty()) return;
  diagnoser_.add_local_mismatches(trial, variant, local, precision);
  result_.trial_results.back().verdict = Verdict::differs;
}

/// An audit costs several runs. So after the first trials, it is of those that set a record in error or in input size.
bool LowPrecisionCheck::is_audit_due(Baseline& baseline, const Trial& trial, const TrialComparison& comparison) {
  if (has_fault_ || !trial.history.empty()) return false;
  double error = 0;
  for (const TrialComparison::Output& output : comparison.outputs) {
    if (output.actual_result < 0) continue;
    const Moments moments = moments_of(*as_tensor(comparison.results[output.actual_result].value),
                                       *as_tensor(baseline.results()[output.result].value));
    if (moments.error_squares > 0) error = std::max(error, std::sqrt(moments.error_squares / moments.expected_squares));
  }
  const double largest = std::ranges::fold_left(
      trial.inputs, 0.0, [](double most, const Tensor& input) { return std::max(most, get_largest(input)); });
  const Reference& reference = baseline.reference();
  const bool is_given = trial.is(Trial::given);
  const bool sets_record = is_given ? error > 1.4 * worst_audited_error_ || largest > 1.4 * largest_audited_input_
                                    : error > 2 * worst_audited_error_;
  const bool is_due = trial.number == 0 || (is_given && (sets_record || (trial.number < 3 && !reference.is_large()))) ||
                      (!is_given && sets_record && generated_audit_count_++ < (reference.is_small() ? 32 : 2));
  if (is_due && (is_given || trial.number == 0)) {
    worst_audited_error_ = std::max(worst_audited_error_, error);
    largest_audited_input_ = std::max(largest_audited_input_, largest);
  }
  return is_due;
}

void LowPrecisionCheck::audit_layers(Baseline& baseline, const Trial& trial, const ExecutablePtr& variant,
                                     const TrialComparison& comparison) {
  // Another trial of a recorded reference has other value ids, so its weights are paired again.
  const bool has_own_ids = trial.number > 0 && baseline.interpreter() && baseline.interpreter()->is_recording();
  const std::vector<QuantizedWeight> weights =
      has_own_ids ? try_run([&] {
                      return compare_quantized_weights(*baseline.interpreter(), *candidate_, trial.inputs);
                    }).value_or({})
                  : weights_;
  Result<Audit> found = audit(baseline, variant, DType::int8, weights);
  if (!found)
    return coverage_.revoke(
        layer_goal, "its layers cannot be run one by one to tell noise from a fault. Give rtol and atol. The cause: " +
                        summarize_error(found.error().what()));
  if (trial.number == 0) {
    coverage_.set_met(layer_goal);
    has_compared_layers_ = true;
    result_.layers = std::move(found->layers);
    const std::vector<Leaf> outputs = flatten(candidate_->graph().outputs);
    for (const TrialComparison::Output& output : comparison.outputs) {
      const auto sensitivity =
          output.actual_result < 0
              ? found->sensitivities.end()
              : found->sensitivities.find(static_cast<int>(outputs.at(output.actual_result).value.get<std::int64_t>()));
      if (sensitivity != found->sensitivities.end()) result_.sensitivity[output.name] = sensitivity->second;
    }
  }
  if (found->faults.empty()) found->faults = find_optimizer_faults(baseline, *variant, comparison);
  // Quantization noise can take any form on inputs unlike the example, and calibrated ranges promise nothing there.
  const auto is_expected = [&](const Audit::Fault& fault) {
    return fault.signal_to_noise > (is_calibrated_ ? -HUGE_VAL : min_useful_decibels);
  };
  if (!trial.is(Trial::given | Trial::typical | Trial::new_shape)) std::erase_if(found->faults, is_expected);
  // Any weights are right for attention over a wholly masked row. The other trials audit the same layers.
  if (!found->faults.empty() && !trial.is(Trial::given) && trial.number > 0 &&
      !baseline.get_waivers(WaiverKind::empty_input).empty())
    return coverage_.set_unmet(text("each layer on its own when {}", trial.when), false,
                               "attention over a wholly masked row has no defined result");
  for (Audit::Fault& fault : found->faults) add_fault(trial, variant, std::move(fault));
}

}  // namespace twinrun
