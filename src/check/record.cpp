#include <ranges>

#include "base/text.h"
#include "check/branch_goals.h"
#include "check/live_reference.h"
#include "check/low_precision_check.h"
#include "check/recording.h"
#include "check/scheduler.h"
#include "twinrun/version.h"
#include "verdict/value_comparison.h"

namespace twinrun {
namespace {

template <class Range>
Value to_list(const Range& items) {
  return Value::List(items.begin(), items.end());
}

/// Stores each trial with all that the verdict would otherwise ask of the reference.
class Recorder : public TrialConsumer {
 public:
  Recorder(LiveReference& source, const CheckOptions& options) : options_(options) {
    plan = source.create_plan(nullptr, {}, {});
    plan.excluded_goals.append_range(source.get_analysis().failures);
    coverage = Coverage(plan);
    branch_goals_.emplace(source.reference().runner(), source.get_analysis(), source.get_example(), options.timeout,
                          coverage);
  }

  void consume(Baseline& baseline, const PlannedTrial& planned, int number) override {
    for (const std::string& goal : planned.goals) coverage.set_met(goal);
    stored_goals_.insert_range(planned.goals);
    branch_goals_->observe(baseline.trial(), coverage);
    const std::string prefix = text("trial.{}", number);
    Value::Entries entries = store_call(baseline, prefix);
    entries.emplace_back("number", number);
    entries.emplace_back("goals", to_list(planned.goals));
    entries.emplace_back("allowances", store_all_bounds(baseline, prefix));
    entries.append_range(store_properties(baseline.complete_properties(), prefix));
    trials.push_back(Value::map(std::move(entries)));
  }

  /// The goals that no stored trial meets by running.
  Value list_other_goals() const {
    Value::List goals;
    for (const CoverageGoal& goal : coverage.list_goals("", options_.allowed_unmet)) {
      if (!stored_goals_.contains(goal.name))
        goals.push_back(Value::map({{"name", goal.name},
                                    {"is_required", goal.is_required},
                                    {"is_met", goal.is_met},
                                    {"reason", goal.reason}}));
    }
    return goals;
  }

  RecordingWriter writer;
  Value::List trials;

 private:
  Value store(const std::string& key, const std::optional<Tensor>& tensor) {
    return tensor ? Value(writer.add(key, *tensor)) : Value();
  }

  Value::Entries store_call(const Baseline& baseline, const std::string& prefix) {
    const Trial& trial = baseline.trial();
    const auto store_inputs = [&](const Inputs& inputs, const std::string& role) {
      Value::List keys;
      for (const Tensor& input : inputs) keys.push_back(store(text("{}.{}.{}", prefix, role, keys.size()), input));
      return keys;
    };
    Value::List traits;
    for (const auto& [word, trait] : trait_names) {
      if (trial.is(trait)) traits.emplace_back(word);
    }
    Value::List history;
    for (const Inputs& inputs : trial.history)
      history.emplace_back(store_inputs(inputs, text("earlier.{}", history.size())));
    Value::List strides;
    for (const Tensor& input : trial.inputs) strides.push_back(to_list(input.strides()));
    const Observation& seen = baseline.observation();
    const bool changes_inputs = !std::ranges::equal(seen.outcome.inputs_after, trial.inputs, identical);
    return {{"when", trial.when},
            {"traits", traits},
            {"seed", text("{}", trial.seed)},
            {"growth", trial.growth},
            {"inputs", store_inputs(trial.inputs, "input")},
            {"strides", strides},
            {"earlier_calls", history},
            {"outputs", writer.add_tree(seen.outcome.outputs, prefix + ".output")},
            {"inputs_after", changes_inputs ? store_inputs(seen.outcome.inputs_after, "after") : Value::List{}},
            {"state", writer.add_tree(seen.outcome.state, prefix + ".state")},
            {"overwrites", seen.overwrites}};
  }

  Value store_bounds(Baseline& baseline, std::optional<DType> precision, const std::string& prefix) {
    Value::List stored;
    for (const std::size_t result : baseline.list_compared_results()) {
      BoundEstimator& estimator = baseline.get_estimator(
          get_bound_precision(baseline.get_result(result).value, precision), options_.weight_bits);
      estimator.complete();
      const ErrorBound::Limits& limits = estimator.get_bound(result).get_limits();
      stored.push_back(Value::map({{"result", result},
                                   {"noise", limits.noise},
                                   {"largest", limits.largest},
                                   {"rms", limits.rms},
                                   {"gain", limits.gain},
                                   {"each", store(text("{}.{}", prefix, result), limits.each)}}));
    }
    return stored;
  }

  Value store_all_bounds(Baseline& baseline, const std::string& prefix) {
    Value::Entries bounds{{"own", store_bounds(baseline, std::nullopt, prefix + ".allowance")}};
    if (const std::optional<DType> precision = options_.precision) {
      const std::string key = get_precision_name(*precision, options_.weight_bits);
      bounds.emplace_back(key, store_bounds(baseline, precision, text("{}.allowance_{}", prefix, key)));
    }
    return Value::map(std::move(bounds));
  }

  Value::Entries store_properties(const Baseline::Properties& properties, const std::string& prefix) {
    Value::Entries waivers;
    for (const auto& [kind, table] : properties.waivers) {
      Value::List stored;
      for (const auto& [result, waiver] : table) {
        stored.push_back(
            Value::map({{"result", result},
                        {"covers_shape", waiver.covers_shape},
                        {"each", store(text("{}.waiver_{}.{}", prefix, waivers.size(), result), waiver.bounds)}}));
      }
      if (!stored.empty()) waivers.emplace_back(name(kind), stored);
    }
    return {{"random_results", to_list(properties.random_results)},
            {"unrepeatable_results", to_list(properties.unrepeatable_results)},
            {"unstable_shapes", to_list(properties.unstable_shapes)},
            {"waivers", Value::map(std::move(waivers))}};
  }

  const CheckOptions& options_;
  std::optional<BranchGoals> branch_goals_;
  std::set<std::string> stored_goals_;
};

}  // namespace

int record(const Job& job, const std::filesystem::path& file, const CheckOptions& options) {
  std::error_code ignored;
  if (is_regular_file(file, ignored) && !is_empty(file, ignored) && !is_recording(file))
    throw UsageError(text("{} exists and is not a recording, so it is left alone. Choose another name", file.string()));
  LiveReference source(job, options);
  Recorder recorder(source, options);
  run_trials(source, {&recorder}, options);

  const Description& description = job.reference->description();
  const Value reference = Value::map({{"name", std::filesystem::path(job.reference_name).filename().string()},
                                      {"runtime", description.runtime},
                                      {"version", description.version},
                                      {"flat_outputs", description.flat_outputs},
                                      {"training", description.training},
                                      {"shares_random_state", description.shares_random_state},
                                      {"precision", description.precision ? name(*description.precision) : ""},
                                      {"state_names", to_list(description.state_names)}});
  Value::List axes;
  for (const DynamicAxis& axis : recorder.plan.axes)
    axes.push_back(
        Value::map({{"label", axis.label}, {"input", axis.locations[0].first}, {"axis", axis.locations[0].second}}));
  const std::optional<std::set<std::size_t>> constant_results = source.find_constant_results();
  recorder.writer.write(file, {{"twinrun", version()},
                               {"reference", reference},
                               {"seed", text("{}", options.seed)},
                               {"input_names", to_list(source.reference().input_names)},
                               {"axes", axes},
                               {"constant_results", constant_results ? to_list(*constant_results) : Value()},
                               {"is_cut", recorder.plan.is_cut},
                               {"other_goals", recorder.list_other_goals()},
                               {"trials", recorder.trials}});
  return static_cast<int>(recorder.trials.size());
}

}  // namespace twinrun
