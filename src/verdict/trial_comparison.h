#pragma once

#include "tolerance/baseline.h"
#include "twinrun/options.h"
#include "twinrun/report.h"

namespace twinrun {

/// What a candidate is held to.
struct TolerancePolicy {
  std::optional<DType> precision = {};
  Tolerances rtol = {}, atol = {};
  bool exact = false;
  std::vector<std::string> outputs = {};  ///< If any are named, the others are not compared.
  bool allows_waivers = true;
  bool drops_waived = false;  ///< Leave waived mismatches out, as the search for a fault does.
  /// Each result's magnitude on the user's inputs, by which a given atol is scaled for other trials.
  std::map<std::size_t, double> usual_signal = {};
  int weight_bits = 8;      ///< Where `precision` is int8.
  bool is_audited = false;  ///< The values of this quantized model are judged node by node, and not at its outputs.
};

struct Mismatch {
  Finding::Kind kind;
  std::string message;
  std::string output = {};
  /// Indices into results_of() on the two sides, or -1 if no one result is at fault.
  int expected_result = -1, actual_result = -1;
  Statistics statistics = {};
  Shape shape = {};
  double noise = 0, signal = 0;
  /// The error beside the signal. It is 1 for anything but an error of finite values.
  double strength = 1;
  std::int64_t element_count = 1;
  WaiverKind waiver = WaiverKind::none;  ///< Set only if every element that differs is waived.
  bool is_near_tie = false;              ///< Rounding flipped an integer, so no node is at fault.
  bool hangs = false;
};

struct TrialComparison {
  /// Why agreement in an output shows nothing.
  enum class Weakness : std::uint8_t { none, only_nan, mostly_waived, wide_tolerance, wide_bound, random };

  struct Output {
    std::string name;
    std::size_t result;
    int actual_result = -1;
    double error = 0, noise = 0, signal = 0;
    double bound = 0;  ///< Of every element.
    Weakness weakness = Weakness::none;
    std::string weakness_reason = {};
    std::string rounding = {};  ///< Where an error above the reference's own comes from.
  };

  std::vector<Mismatch> mismatches;  ///< Those that are not waived come first.
  std::vector<Output> outputs;       ///< Those that hold values, whether or not they agree.
  std::vector<std::string> empty_outputs;
  std::vector<Leaf> results;  ///< The candidate's.
  bool has_changed_state = false;
  std::string fallback;  ///< See Outcome.
  /// Set if the candidate gave no result, and that is no fault: it declined inputs that it never promised to take,
  /// has no result for them, or ran out of memory.
  std::optional<ModelError> refusal;

  /// Whether the candidate took the inputs and got everything right.
  bool passes() const { return mismatches.empty() && !refusal; }
  bool has_fault() const { return !mismatches.empty() && mismatches.front().waiver == WaiverKind::none; }
};

/// Runs the baseline's trial on a candidate, and compares. A candidate that raises, crashes or hangs is a mismatch.
TrialComparison compare_trial(Baseline& baseline, Executable& candidate, const TolerancePolicy& policy);

}  // namespace twinrun
