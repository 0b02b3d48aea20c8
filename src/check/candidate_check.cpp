#include "check/candidate_check.h"

#include "base/text.h"
#include "diagnose/differences.h"
#include "graph/operators.h"
#include "signature/outputs.h"
#include "verdict/value_comparison.h"

namespace twinrun {
namespace {

using Kind = Finding::Kind;

/// One line for the unmet goals of each reason, required ones first.
void add_not_run(Report& report, const std::string& target, std::vector<CoverageGoal> goals) {
  constexpr std::size_t max_named = 3;
  std::ranges::stable_sort(goals, std::greater(), &CoverageGoal::is_required);
  std::vector<std::pair<std::string, std::vector<std::string>>> groups;
  std::map<std::string, std::size_t> indices;
  for (const CoverageGoal& goal : goals) {
    if (goal.is_met || goal.reason.starts_with(rejection_prefix) || goal.reason.starts_with("--trial ")) continue;
    const auto [entry, is_new] = indices.try_emplace(goal.reason, groups.size());
    if (is_new) groups.push_back({goal.reason, {}});
    groups[entry->second].second.push_back(goal.name);
  }
  for (const auto& [reason, names] : groups) {
    const std::string what =
        names.size() <= max_named ? join(names, "; ") : text("{} and {} other goals", names[0], names.size() - 1);
    report.not_run.push_back({text("{}, {}", target, what), reason});
  }
}

}  // namespace

CandidateCheck::CandidateCheck(const Candidate& candidate, ReferenceSource& source, const CheckOptions& options)
    : candidate_(candidate),
      source_(source),
      options_(options),
      policy_{options.precision, options.rtol, options.atol, options.exact, options.outputs},
      diagnoser_(candidate.name, source, policy_, options),
      low_precision_(policy_, evidence_, coverage, diagnoser_, result_),
      quality_(options.gates),
      output_goals_(source.find_constant_results()) {
  result_.side.name = candidate.name;
  result_.is_available = candidate.is_available;
  obstacle_ = prepare().error_or("");
}

std::expected<void, std::string> CandidateCheck::prepare() {
  if (!candidate_.runner)
    return std::unexpected(candidate_.why_not.empty() ? "it could not be made" : candidate_.why_not);
  Executable& runner = *candidate_.runner;
  const Description& description = runner.description();
  result_.side = {candidate_.name, description.runtime, description.version, description.location};
  const Trial example = source_.get_example();
  // A capture holds no constant that its original lacks, but an exporter may add some.
  if (!candidate_.is_converted || description.flat_outputs)
    analysis_ = analyze_model(runner, example, options_.timeout, true, "candidate");
  if (!policy_.precision) policy_.precision = choose_precision(candidate_, analysis_, source_);
  policy_.weight_bits = std::min(options_.weight_bits, description.weight_bits);
  low_precision_.prepare(source_.get_analysis().interpreter, analysis_.interpreter, example, candidate_.runner);
  if (policy_.precision) result_.precision = get_precision_name(*policy_.precision, policy_.weight_bits);
  if (const std::string objection = policy_.precision ? source_.get_objection(result_.precision) : "";
      !objection.empty())
    return std::unexpected(objection);

  const auto variants = call_capability(runner, &VariantSource::list_variants);
  if (!variants && variants.error().kind != ModelError::Kind::unsupported)
    return std::unexpected("one of its settings could not be made: " + summarize_error(variants.error().what()));
  variants_ = {candidate_.runner};
  variants_.append_range(variants.value_or({}));
  for (const ExecutablePtr& variant : variants_) {
    for (const std::string& note : variant->description().notes) {
      if (!std::ranges::contains(result_.notes, note)) result_.notes.push_back(note);
    }
  }
  if (variants_.size() > 1)
    result_.notes.push_back(text("each trial ran under {} settings of the runtime", variants_.size()));

  const ModelAnalysis& reference = source_.get_analysis();
  const std::vector<DifferingWeight> weights =
      policy_.precision == DType::int8 ? std::vector<DifferingWeight>{}
                                       : find_differing_weights(reference.interpreter, analysis_.interpreter);
  plan = source_.create_plan(&candidate_, analysis_, weights);
  plan.excluded_goals.append_range(reference.failures);
  plan.excluded_goals.append_range(analysis_.failures);
  if (analysis_.interpreter && analysis_.interpreter->is_recording() &&
      analysis_.interpreter->graph().calls_opaque_kernel)
    diagnoser_.set_opaque(plan.axes);
  coverage = Coverage(plan);
  branch_goals_.emplace_back(source_.reference().runner(), reference, example, options_.timeout, coverage);
  if (!candidate_.is_converted) branch_goals_.emplace_back(runner, analysis_, example, options_.timeout, coverage);
  weight_goals_.emplace(reference.interpreter, weights, coverage);
  return {};
}

std::string CandidateCheck::find_exclusion(const Trial& trial) const { return low_precision_.find_exclusion(trial); }

void CandidateCheck::consume(Baseline& baseline, const PlannedTrial& planned, int number) {
  Trial trial = baseline.trial();
  trial.number = number;
  TrialComparison comparison;
  ExecutablePtr variant;
  for (const ExecutablePtr& each : variants_) {
    TrialComparison found = compare_trial(baseline, *each, policy_);
    if (comparison.passes() || found.has_fault()) std::tie(comparison, variant) = std::pair(std::move(found), each);
    if (comparison.has_fault() || comparison.refusal) break;
  }
  if (low_precision_.is_out_of_range(baseline, comparison)) {
    for (const std::string& goal : planned.goals)
      coverage.set_unmet(goal, false, "such values leave the range of float16. To check some, give them with --inputs");
    return;
  }
  TrialResult& logged = result_.trial_results.emplace_back(
      number, trial.when, comparison.mismatches.empty() ? Verdict::same : Verdict::differs);
  for (const TrialComparison::Output& output : comparison.outputs) {
    if (output.noise > 0 && output.error * logged.noise >= logged.error * output.noise)
      std::tie(logged.error, logged.noise) = std::pair(output.error, output.noise);
  }
  if (number == 0) std::tie(result_.error, result_.noise) = std::pair(logged.error, logged.noise);
  if (comparison.refusal) {
    logged.verdict = Verdict::inconclusive;
    return note_refusal(trial, planned, *comparison.refusal);
  }

  ++result_.trials;
  has_state |= comparison.has_changed_state;
  if (number == 0) note_example(comparison);
  add_evidence(comparison, number);
  domain_.add(trial, plan.axes);
  for (const std::string& goal : planned.goals) coverage.set_met(goal);
  if (number == 0 && !comparison.fallback.empty()) coverage.revoke("the compiler", comparison.fallback);
  output_goals_.observe(baseline, comparison);
  if (!comparison.has_fault()) {
    for (BranchGoals& goals : branch_goals_) goals.observe(trial, coverage);
    weight_goals_->observe(baseline, policy_.precision, coverage);
  }
  low_precision_.observe(baseline, trial, variant, comparison);
  if (reports_agreement()) quality_.observe(baseline, comparison);
  if (!comparison.mismatches.empty()) diagnoser_.explain(baseline, number, variant, comparison);
}

void CandidateCheck::add_evidence(const TrialComparison& comparison, int number) {
  for (const Mismatch& mismatch : comparison.mismatches) {
    const bool is_waived = mismatch.waiver != WaiverKind::none;
    if (!is_waived &&
        std::ranges::contains(std::array{Kind::error, Kind::crash, Kind::leak, Kind::memory}, mismatch.kind)) {
      evidence_.failures.push_back({number, mismatch.message});
    } else {
      evidence_.comparisons.push_back({number, mismatch.output, is_waived ? 0 : mismatch.element_count,
                                       is_waived ? mismatch.element_count : 0, mismatch.waiver});
    }
  }
}

void CandidateCheck::note_refusal(const Trial& trial, const PlannedTrial& planned, const ModelError& refusal) {
  if (refusal.kind == ModelError::Kind::absent && trial.history.empty())
    coverage.revoke(
        "every trial",
        text("it has no outputs for trial {} and maybe others. Save them, or check fewer with --trials", trial.number));
  // An exporter fixes an axis that the example has at size 1, though the user declared it dynamic.
  const bool is_declared = trial.history.empty() && std::ranges::any_of(plan.axes, [&](const DynamicAxis& axis) {
                             const auto [input, index] = axis.locations[0];
                             return axis.is_declared && axis.size < 2 && trial.inputs[input].shape()[index] >= 2;
                           });
  const bool is_required =
      refusal.kind == ModelError::Kind::out_of_memory || trial.is(Trial::given | Trial::typical) || is_declared;
  const std::string advice = is_declared ? ". Give an example in which each dynamic axis has size 2 or more" : "";
  for (const std::string& goal : planned.goals)
    coverage.set_unmet(goal, is_required && (refusal.kind != ModelError::Kind::absent || trial.history.empty()),
                       refusal.what() + advice);
}

void CandidateCheck::note_example(const TrialComparison& comparison) {
  for (const TrialComparison::Output& output : comparison.outputs) {
    policy_.usual_signal[output.result] = output.signal;
    if (!output.rounding.empty()) result_.notes.push_back(output.rounding);
  }
  for (const Tolerances* tolerances : {&options_.rtol, &options_.atol}) {
    for (const auto& [name, value] : tolerances->named) {
      if (comparison.has_fault() || std::ranges::contains(comparison.outputs, name, &TrialComparison::Output::name))
        continue;
      throw UsageError(text("a tolerance names \"{}\", which is not an output. The outputs are: {}", name,
                            join(comparison.outputs, ", ", std::mem_fn(&TrialComparison::Output::name))));
    }
  }
}

void CandidateCheck::compare_settings() {
  // A low-precision model often has a larger epsilon on purpose.
  const InterpreterPtr& reference = source_.get_analysis().interpreter;
  if (decide_verdict(evidence_, false) == Verdict::differs || policy_.precision || !reference || !analysis_.interpreter)
    return;
  const auto other = other_epsilon(reference->graph(), analysis_.interpreter->graph());
  if (!other) return;
  const std::string message = "a setting differs, by too little to move an output past its rounding noise";
  evidence_.comparisons.push_back({0, message, 0, 1});
  Trial trial = source_.get_example();
  trial.when = "no trial shows it";
  diagnoser_.add(trial, candidate_.runner,
                 {.stage = Stage::conversion, .culprits = {other->first}, .why = other->second}, message,
                 Finding::Severity::edge);
}

void CandidateCheck::apply_quality_gates() {
  result_.agreement = quality_.list_agreements();
  quality_.revoke_poor_outputs(coverage);
  Trial trial = source_.get_example();
  trial.when = "over all samples";
  for (const std::string& message : quality_.list_failed_gates()) {
    evidence_.comparisons.push_back({0, message, 1});
    diagnoser_.add(trial, candidate_.runner, {}, message, Finding::Severity::fault);
  }
  for (const Agreement& agreement : result_.agreement) {
    const bool has_limit = options_.gates.is_set() || policy_.exact || policy_.rtol.of(agreement.output) ||
                           policy_.atol.of(agreement.output);
    if (has_limit || agreement.k == 1 || agreement.signal_to_noise > min_useful_decibels ||
        is_parameter_gradient(agreement.output))
      continue;
    coverage.revoke(text("output \"{}\"", agreement.output),
                    text("nothing was shown: it is mostly noise, at {:.1f} dB", agreement.signal_to_noise));
  }
}

void CandidateCheck::conclude(Report& report) {
  if (obstacle_.empty()) {
    compare_settings();
    output_goals_.conclude(coverage, plan.is_cut, low_precision_.has_compared_layers());
    apply_quality_gates();
    evidence_.goals = coverage.list_goals(is_futile() ? "the check stopped, as every output is random"
                                                      : "the check stopped at the faults that it had found",
                                          options_.allowed_unmet);
    result_.domain = result_.trials > 0 ? domain_.describe() : "";
  } else {
    evidence_.goals = {{"the candidate runs", true, false, obstacle_}};
    report.not_run.push_back({candidate_.name, obstacle_});
  }
  result_.verdict = decide_verdict(evidence_, options_.strict);

  if (result_.verdict != Verdict::differs && obstacle_.empty()) add_not_run(report, candidate_.name, evidence_.goals);
  if (result_.verdict == Verdict::differs && source_.reference().runner().description().training &&
      candidate_.runner->description().flat_outputs)
    result_.notes.emplace_back("the reference is in training mode; if that is not meant, call eval() on it");
  for (CoverageGoal& goal : evidence_.goals) goal.target = candidate_.name;
  report.coverage.append_range(evidence_.goals);
  report.findings.append_range(diagnoser_.take_findings());
  report.targets.push_back(result_);
}

}  // namespace twinrun
