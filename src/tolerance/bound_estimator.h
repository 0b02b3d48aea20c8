#pragma once

#include <map>

#include "tolerance/error_bound.h"
#include "tolerance/trial.h"

namespace twinrun {

/// The error that a candidate may have, in multiples of what each kind of run shows. Correct networks come to 0.6 to
/// 2.1 times a last-bit run. Perturbed nodes are about three times as rough as real float32 arithmetic, and as rough
/// as real low-precision arithmetic.
inline constexpr double last_bit_margin = 8;
inline constexpr double perturbation_margin = 4;
inline constexpr double low_precision_rms_margin = 2.5;

class Baseline;

/// The error bounds of a baseline's results at one precision. Perturbation runs only widen them, so they run only
/// while a result fails.
class BoundEstimator {
 public:
  BoundEstimator(Baseline& baseline, std::optional<DType> precision, int weight_bits);

  /// For a result that is a tensor or a number. See Baseline::get_result() for the index.
  ErrorBound& get_bound(std::size_t result);
  /// Makes the next run, or returns false if none is left that could account for an error `excess` times too large.
  bool refine(double excess);
  void complete();

  /// The noise that the reference showed by itself, before any operator was given another's rounding.
  double get_own_noise(std::size_t result);
  /// The node whose rounding may differ most between implementations, once runs have looked at the nodes.
  const std::optional<Node>& get_roughest_node() const { return roughest_node_; }

 private:
  enum class Run : std::uint8_t { last_bit, float64, nodes, nodes_by_value, magnified };

  /// Empty if this kind of run does not apply to the reference.
  std::optional<Outcome> execute(Run run, std::uint64_t seed, double gain);
  void widen(std::size_t result, const Tensor& perturbed, Run run);

  Baseline& baseline_;
  std::optional<DType> precision_;
  int weight_bits_;
  bool is_low_precision_;
  std::map<std::size_t, ErrorBound> bounds_;
  std::map<std::size_t, double> own_noise_;
  std::vector<Run> schedule_;
  std::size_t next_ = 0;
  std::optional<Node> roughest_node_;
};

}  // namespace twinrun
