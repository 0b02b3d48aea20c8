#pragma once

#include "check/reference_source.h"

namespace twinrun {

/// A reference that runs, made ready for trials: its inputs settled, and its nodes and branches read.
class LiveReference : public ReferenceSource {
 public:
  /// Binds the job's candidates to the inputs. Throws UsageError.
  LiveReference(const Job& job, const CheckOptions& options);

  Reference& reference() override { return *reference_; }
  const ModelAnalysis& get_analysis() const override { return analysis_; }
  Trial get_example() const override { return {.inputs = example_, .seed = options_.seed}; }
  std::optional<std::set<std::size_t>> find_constant_results() override;
  Plan create_plan(const Candidate* candidate, const ModelAnalysis& analysis,
                   const std::vector<DifferingWeight>& weights) override;
  Result<std::shared_ptr<Baseline>> create_baseline(const Trial& trial) override;
  Result<void> test_liveness() override;

 private:
  void generate_example_inputs(Executable& runner);
  Result<void> run_example(Executable& runner);

  const CheckOptions& options_;
  std::vector<InputSpec> specs_;
  std::vector<SampleLoader> samples_;
  std::optional<LanguageModel> language_model_;
  Inputs example_;
  bool samples_are_given_;
  ModelAnalysis analysis_;
  Profile profile_;
  std::optional<Reference> reference_;
  std::optional<Observation> on_example_;
  std::shared_ptr<Baseline> example_baseline_;
  double trial_timeout_ = 0;  ///< The time that the reference gets for a trial that the user did not give.
};

/// A sample with the shapes that the options set. Throws UsageError if an option names no input.
Inputs apply_given_shapes(Inputs sample, const std::vector<InputSpec>& specs, const CheckOptions& options);

}  // namespace twinrun
