#include "check/diagnoser.h"

#include <ranges>

#include "base/text.h"
#include "compare/error_map.h"
#include "diagnose/audit.h"
#include "diagnose/blame.h"
#include "diagnose/differences.h"
#include "diagnose/first_position.h"
#include "diagnose/kernel.h"
#include "diagnose/overflow.h"
#include "graph/operators.h"
#include "reproduce/reproducer.h"
#include "verdict/value_comparison.h"

namespace twinrun {
namespace {

using Kind = Finding::Kind;
using Severity = Finding::Severity;

/// How many failing trials are located. Each may show another cause, and costs several runs node by node.
int get_max_located(const Reference& reference) {
  if (reference.is_small()) return 8;
  return reference.is_large() ? 1 : 3;
}

Cause create_local_cause(const LocalComparison& local, const LocalMismatch& mismatch, const ExecutablePtr& variant,
                         DType precision) {
  const Region region{mismatch.reference_nodes, mismatch.candidate_nodes};
  const Graph& graph = local.candidate->graph();
  std::vector<int> nodes = significant_nodes(graph, mismatch.candidate_nodes);
  // Of many nodes, those that hold weights are the likeliest cause.
  const auto is_product = [&](int node) { return operator_of(graph.nodes[node]).rounding == Rounding::product; };
  if (nodes.size() > 4 && std::ranges::any_of(nodes, is_product))
    std::erase_if(nodes, [&, last = nodes.back()](int node) { return node != last && !is_product(node); });
  Cause cause{.stage = Stage::conversion,
              .culprits = culprits_of(graph, nodes),
              .why = differences_in(region, *local.reference, *local.candidate).words,
              .paired_values = local.paired_count,
              .candidate_values = local.paired_count,
              .neighbours = list_neighbors(graph, nodes)};
  // The last operators are nearest to the value that is wrong.
  if (cause.culprits.size() > 4) cause.culprits.erase(cause.culprits.begin(), cause.culprits.end() - 4);
  if (cause.culprits.empty()) cause.culprits = culprits_of(local.reference->graph(), mismatch.reference_nodes);
  cause.cases = {create_layer_case(local.candidate, mismatch.candidate_nodes, mismatch.inputs,
                                   mismatch.candidate_value_id, mismatch.expected, variant, precision)};
  return cause;
}

/// Pairing by content can take a value inside a module for that module's result, and then blames a later one. Where
/// both sides are Python modules, their names say which ones compute something else.
void correct_by_modules(Baseline& baseline, const ExecutablePtr& variant, const TrialComparison& comparison,
                        std::vector<Cause>& causes) {
  if (variant->description().flat_outputs || !baseline.interpreter() ||
      baseline.interpreter()->graph().module_values.empty())
    return;
  const Result<LocalComparison> local = compare_locally(baseline, *variant, DType::float32, comparison);
  if (!local || local->mismatches.empty()) return;
  std::vector<Cause> by_module;
  for (const LocalMismatch& mismatch : local->mismatches | std::views::take(8))
    by_module.push_back(create_local_cause(*local, mismatch, variant, DType::float32));
  const std::vector<Culprit>& first = by_module[0].culprits;
  const bool agrees = first.empty() || std::ranges::contains(causes[0].culprits | std::views::take(3),
                                                             first.back().module, &Culprit::module);
  if (!agrees || causes.size() > by_module.size()) causes = std::move(by_module);
}

}  // namespace

bool Diagnoser::is_repeatable(const Trial& trial, Executable& variant, const TrialComparison& comparison) const {
  const Mismatch& mismatch = comparison.mismatches.front();
  if (mismatch.kind != Kind::value) return true;
  const Result<Observation> seen = perform(variant, trial, options_.timeout);
  const std::vector<Leaf> again = seen ? results_of(seen->outcome, trial.inputs) : std::vector<Leaf>{};
  if (again.size() != comparison.results.size()) return false;
  const CompareOptions near{.atol = mismatch.statistics.max_absolute / 8, .equal_nan = true};
  return compare(again[mismatch.actual_result].value, comparison.results[mismatch.actual_result].value, near).verdict !=
         Verdict::differs;
}

std::vector<Cause> Diagnoser::find_causes(Baseline& baseline, const ExecutablePtr& variant,
                                          const TrialComparison& comparison) {
  if (options_.progress) options_.progress(text("locating a difference in {}", target_));
  const Mismatch& mismatch = comparison.mismatches.front();
  const auto* expected =
      mismatch.expected_result < 0 ? nullptr : baseline.results()[mismatch.expected_result].value.get_if<Tensor>();
  const std::optional<DType> precision =
      expected != nullptr ? get_bound_precision(*expected, policy_.precision) : std::nullopt;
  if (precision == DType::float16 && mismatch.kind == Kind::value) {
    const auto find = [&] {
      const InterpreterPtr nodes =
          get_or_throw(create_trial_interpreter(*variant, baseline.trial(), true, options_.timeout));
      return nodes && nodes->can_replay() ? find_overflow(*nodes, baseline.trial().inputs) : std::nullopt;
    };
    if (std::optional<Cause> overflow = try_run(find).value_or(std::nullopt)) return {std::move(*overflow)};
  }
  if (precision && (is_low_precision(*precision) || precision == DType::int8) && mismatch.kind == Kind::value &&
      mismatch.statistics.nonfinite_mismatches == 0) {
    Result<LocalComparison> local = compare_locally(baseline, *variant, *precision, comparison, policy_.weight_bits);
    if (!local && precision != DType::int8)
      local = compare_locally(baseline, *variant, *precision, comparison, policy_.weight_bits,
                              audit(baseline, variant, *precision, {}).value_or({}).matched_values);
    if (local && !local->mismatches.empty())
      return {create_local_cause(*local, local->mismatches.front(), variant, *precision)};
  }
  TolerancePolicy policy = policy_;
  policy.drops_waived = comparison.has_fault();
  TrialComparison located = comparison;
  std::erase_if(located.mismatches,
                [&](const Mismatch& each) { return policy.drops_waived && each.waiver != WaiverKind::none; });
  Failure failure{
      baseline, variant, policy, located, source_.get_analysis().interpreter.get(), source_.get_example().inputs};
  for (const Record& old : records_) {
    if (old.finding.severity == Severity::fault && old.cause.fault_boundary) failure.known.push_back(&old.cause);
  }
  std::vector<Cause> causes = locate(failure);
  if (mismatch.kind == Kind::value && causes[0].stage == Stage::conversion)
    correct_by_modules(baseline, variant, comparison, causes);
  return causes;
}

Cause Diagnoser::find_kernel_cause(Baseline& baseline, const ExecutablePtr& variant,
                                   const TrialComparison& comparison) {
  if (options_.progress) options_.progress(text("shrinking the inputs of {}", target_));
  const auto create_baseline = [&](const Trial& trial) { return source_.create_baseline(trial).value_or(nullptr); };
  auto [why, smallest] =
      diagnose_kernel({baseline, variant, policy_, comparison, nullptr}, *kernel_axes_, create_baseline);
  return {.why = std::move(why), .smallest_trial = std::move(smallest)};
}

void Diagnoser::explain(Baseline& baseline, int number, const ExecutablePtr& variant,
                        const TrialComparison& comparison) {
  Trial trial = baseline.trial();
  trial.number = number;
  const Mismatch& mismatch = comparison.mismatches.front();
  const Severity severity = comparison.has_fault() ? Severity::fault : Severity::edge;
  if (number == 0 && comparison.has_fault()) example_passes_ = false;
  const int max_located =
      kernel_axes_ || is_generation(source_.reference().input_names) ? 1 : get_max_located(source_.reference());
  const bool is_known = !records_.empty() && !trial.history.empty() && !example_passes_;
  const bool has_quota =
      failure_counts_[severity] < max_located || (options_.locates_every_fault && comparison.has_fault());
  // The waiver names the cause, and it shows again in every attention layer.
  const bool is_explained = !comparison.has_fault() && mismatch.waiver == WaiverKind::empty_input;
  const bool locates = has_quota && !is_known && !is_explained && !mismatch.hangs && !mismatch.is_near_tie &&
                       (mismatch.kind != Kind::memory || kernel_axes_);
  const bool repeats = !locates || is_repeatable(trial, *variant, comparison);
  std::vector<Cause> causes{
      {.stage = mismatch.hangs || mismatch.kind == Kind::memory ? Stage::runtime : Stage::unknown}};
  if (mismatch.is_near_tie) causes[0].why = "last-bit changes flip the reference's result there too";
  if (!repeats) causes = {unrepeatable(source_.get_analysis().interpreter.get())};
  if (locates && repeats && !kernel_axes_) causes = find_causes(baseline, variant, comparison);
  // Each crash costs a new worker, and a recording has no other inputs.
  if (locates && repeats && kernel_axes_ && comparison.has_fault() && mismatch.kind != Kind::crash &&
      !baseline.is_recorded())
    causes = {find_kernel_cause(baseline, variant, comparison)};
  for (Cause& cause : causes) record(baseline, trial, variant, comparison, std::move(cause));
  if (!mismatch.is_near_tie) ++failure_counts_[severity];
  if (!comparison.has_fault()) return;
  is_finished_ =
      mismatch.hangs || !repeats || (failure_counts_[severity] >= max_located && !options_.locates_every_fault);
}

void Diagnoser::record(const Baseline& baseline, const Trial& trial, const ExecutablePtr& variant,
                       const TrialComparison& comparison, Cause cause) {
  const Mismatch& mismatch = comparison.mismatches.front();
  const bool is_state = mismatch.kind == Kind::value && comparison.has_fault() &&
                        (cause.is_state || (!trial.history.empty() && example_passes_));
  Record fresh = record_of(std::move(cause), trial, variant, mismatch.strength);
  Finding& finding = fresh.finding;
  finding.kind = is_state ? Kind::state : mismatch.kind;
  finding.severity = comparison.has_fault() ? Severity::fault : Severity::edge;
  finding.target = target_;
  finding.message = mismatch.message;
  finding.waiver = name(mismatch.waiver);
  for (const Mismatch& each : comparison.mismatches) {
    if ((each.waiver == WaiverKind::none) == comparison.has_fault())
      finding.outputs.push_back({each.output, each.message, each.shape, each.statistics, each.noise});
  }
  if (example_passes_ && trial.number > 0) finding.when += " (the example passes)";
  if (mismatch.kind == Kind::value) {
    const Tensor actual = *as_tensor(comparison.results[mismatch.actual_result].value);
    const Tensor expected = *as_tensor(baseline.results()[mismatch.expected_result].value);
    finding.error_map = error_map(actual, expected, mismatch.statistics);
    if (is_generation(baseline.reference().input_names))
      finding.when += describe_first_position(
          GenerationInputs::unpack(trial.inputs), actual, expected,
          std::min(mismatch.statistics.max_absolute / 2, 2 * perturbation_margin * mismatch.noise));
  }
  merge(records_, std::move(fresh), example_passes_);
}

void Diagnoser::add(const Trial& trial, const ExecutablePtr& variant, Cause cause, std::string message,
                    Severity severity) {
  Record fresh = record_of(std::move(cause), trial, variant, 1);
  fresh.finding.target = target_;
  fresh.finding.message = std::move(message);
  fresh.finding.severity = severity;
  merge(records_, std::move(fresh), example_passes_);
}

void Diagnoser::add_local_mismatches(const Trial& trial, const ExecutablePtr& variant, const LocalComparison& local,
                                     DType precision) {
  for (const LocalMismatch& mismatch : local.mismatches | std::views::take(3))
    add(trial, variant, create_local_cause(local, mismatch, variant, precision), mismatch.message, Severity::fault);
  is_finished_ = !options_.locates_every_fault;
}

void Diagnoser::reproduce(Record& record) {
  if (options_.progress) options_.progress(text("writing a reproducer for {}", target_));
  const Reproduction job{options_.reproducer, source_.reference().runner().description(), options_.timeout,
                         record.trial.seed};
  if (write_smallest_case(job, record.cause, record.finding)) return;
  const std::shared_ptr<Baseline> baseline =
      source_.create_baseline(record.cause.smallest_trial.value_or(record.trial)).value_or(nullptr);
  const TrialComparison comparison = baseline ? compare_trial(*baseline, *record.runner, policy_) : TrialComparison{};
  if (comparison.mismatches.empty()) {
    record.finding.reproducer_note =
        policy_.precision ? "none was written: a low-precision layer has no tolerance for a script to test"
                          : "none was written: the fault did not show a second time";
    return;
  }
  if (!(kernel_axes_ ? write_kernel_test : write_whole_model)(
          job, {*baseline, record.runner, policy_, comparison, nullptr}, record.finding))
    record.finding.reproducer_note =
        "none was written: no saved form of the candidate showed the fault when run on its own";
}

std::vector<Finding> Diagnoser::take_findings() {
  std::vector<Finding> findings;
  for (Record& record : records_) {
    if (!options_.reproducer.empty() && (options_.strict || record.finding.severity == Severity::fault))
      reproduce(record);
    findings.push_back(std::move(record.finding));
  }
  return findings;
}

}  // namespace twinrun
