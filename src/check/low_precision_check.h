#pragma once

#include "check/diagnoser.h"
#include "diagnose/audit.h"
#include "trials/coverage.h"
#include "verdict/evidence.h"

namespace twinrun {

/// What a candidate's trials at low precision need beyond their outputs: the comparison of each layer on its own, and
/// of the range of float16.
class LowPrecisionCheck {
 public:
  LowPrecisionCheck(TolerancePolicy& policy, Evidence& evidence, Coverage& coverage, Diagnoser& diagnoser,
                    TargetResult& result)
      : policy_(policy), evidence_(evidence), coverage_(coverage), diagnoser_(diagnoser), result_(result) {}

  /// Compares the quantized weights, and so finds out whether the candidate can be audited node by node.
  void prepare(const InterpreterPtr& reference, const InterpreterPtr& candidate, const Trial& example,
               const ExecutablePtr& runner);
  /// Why a trial shows nothing at this precision, or nothing if it may.
  std::string find_exclusion(const Trial& trial) const;
  /// Whether a trial has failed with values so large that a float16 model is not expected to take them.
  bool is_out_of_range(Baseline& baseline, const TrialComparison& comparison) const;
  /// `trial` is the baseline's, under the candidate's number for it.
  void observe(Baseline& baseline, const Trial& trial, const ExecutablePtr& variant, const TrialComparison& comparison);
  /// Whether each layer has been held to its own rounding, so that noisy outputs hide nothing.
  bool has_compared_layers() const { return has_compared_layers_; }

 private:
  void compare_layers(Baseline& baseline, const Trial& trial, const ExecutablePtr& variant,
                      const TrialComparison& comparison);
  void add_local_mismatches(const Trial& trial, const ExecutablePtr& variant, const LocalComparison& local,
                            DType precision);
  void test_range(Baseline& baseline, const Trial& trial, const ExecutablePtr& variant);
  bool is_audit_due(Baseline& baseline, const Trial& trial, const TrialComparison& comparison);
  void audit_layers(Baseline& baseline, const Trial& trial, const ExecutablePtr& variant,
                    const TrialComparison& comparison);
  void add_fault(const Trial& trial, const ExecutablePtr& variant, Audit::Fault fault);

  TolerancePolicy& policy_;
  Evidence& evidence_;
  Coverage& coverage_;
  Diagnoser& diagnoser_;
  TargetResult& result_;
  InterpreterPtr candidate_;
  std::vector<QuantizedWeight> weights_;
  bool is_calibrated_ = true;  ///< Its activations are quantized to fixed ranges, or may be.
  bool has_compared_layers_ = false, has_fault_ = false, has_tested_larger_inputs_ = false;
  double worst_audited_error_ = 0, largest_audited_input_ = 0;
  int generated_audit_count_ = 0;
};

/// The precision that a candidate is held to, if that is another than the reference's own. Only a type that its outputs
/// are computed from counts.
std::optional<DType> choose_precision(const Candidate& candidate, const ModelAnalysis& analysis,
                                      ReferenceSource& source);

/// As the `precision` option has it.
std::string get_precision_name(DType precision, int weight_bits);

}  // namespace twinrun
