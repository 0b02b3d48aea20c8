#pragma once

#include "check/findings.h"
#include "check/reference_source.h"
#include "verdict/local_comparison.h"

namespace twinrun {

/// Turns one candidate's mismatches into findings with causes and reproducers. It has no say in the verdict.
class Diagnoser {
 public:
  Diagnoser(std::string target, ReferenceSource& source, const TolerancePolicy& policy, const CheckOptions& options)
      : target_(std::move(target)), source_(source), policy_(policy), options_(options) {}

  /// Says that the candidate calls a kernel whose code cannot be read, so that only other inputs can tell its fault.
  void set_opaque(std::vector<DynamicAxis> axes) { kernel_axes_ = std::move(axes); }
  /// For a trial with mismatches. `variant` is the setting of the candidate that showed them.
  void explain(Baseline& baseline, int number, const ExecutablePtr& variant, const TrialComparison& comparison);
  void add_local_mismatches(const Trial& trial, const ExecutablePtr& variant, const LocalComparison& local,
                            DType precision);
  /// A finding that comes with its cause.
  void add(const Trial& trial, const ExecutablePtr& variant, Cause cause, std::string message,
           Finding::Severity severity);

  /// Whether it has located as many failing trials as it will.
  bool is_finished() const { return is_finished_; }
  std::vector<Finding> take_findings();

 private:
  bool is_repeatable(const Trial& trial, Executable& variant, const TrialComparison& comparison) const;
  std::vector<Cause> find_causes(Baseline& baseline, const ExecutablePtr& variant, const TrialComparison& comparison);
  Cause find_kernel_cause(Baseline& baseline, const ExecutablePtr& variant, const TrialComparison& comparison);
  void record(const Baseline& baseline, const Trial& trial, const ExecutablePtr& variant,
              const TrialComparison& comparison, Cause cause);
  void reproduce(Record& record);

  std::string target_;
  ReferenceSource& source_;
  const TolerancePolicy& policy_;
  const CheckOptions& options_;
  std::vector<Record> records_;
  std::map<Finding::Severity, int> failure_counts_;
  std::optional<std::vector<DynamicAxis>> kernel_axes_;
  bool example_passes_ = true;
  bool is_finished_ = false;
};

}  // namespace twinrun
