#pragma once

#include <set>

#include "tolerance/bound_estimator.h"
#include "tolerance/reference.h"
#include "tolerance/waivers.h"

namespace twinrun {

/// What the reference did in one trial, and what another correct implementation could do. Every candidate is compared
/// with the same baseline.
class Baseline {
 public:
  /// Throws ModelError if the reference rejects the trial.
  Baseline(Reference& reference, const Trial& trial, double timeout);
  /// For a trial that has been run. Its bounds start from those of `example`, and are the same if it repeats that.
  Baseline(Reference& reference, Trial trial, Observation observation, std::shared_ptr<Baseline> example = nullptr);

  /// What a recording stores in place of further runs of the reference.
  struct Properties {
    std::set<std::size_t> random_results = {}, unrepeatable_results = {}, unstable_shapes = {};
    std::map<WaiverKind, WaiverTable> waivers = {};
  };
  /// Makes this a baseline that runs nothing.
  void set_properties(Properties properties);
  /// Makes every run that is still open, but for those of the estimators.
  const Properties& complete_properties();

  Reference& reference() const { return reference_; }
  const Trial& trial() const { return trial_; }
  const Observation& observation() const { return observation_; }
  bool is_recorded() const { return is_recorded_; }
  /// The example's baseline, if that is another one with the same results.
  Baseline* get_example() const { return example_.get(); }

  /// See results_of().
  const std::vector<Leaf>& results() const { return results_; }
  /// The state that the trial changed, with each name as a path.
  const std::vector<Leaf>& get_state() const { return state_; }
  /// One of results(), or past their end one of get_state().
  const Leaf& get_result(std::size_t result) const;
  /// The indices of the results that hold numbers, without the inputs that the call left unchanged.
  const std::vector<std::size_t>& list_compared_results();
  /// The tensors of another run of the reference, each with the index of the compared result that it stands for.
  std::vector<std::pair<std::size_t, Tensor>> pair_results(const Outcome& outcome);

  /// Nodes that give these results when run one at a time, or null if the reference cannot list such nodes.
  const InterpreterPtr& interpreter();
  BoundEstimator& get_estimator(std::optional<DType> precision, int weight_bits = 8);
  const WaiverTable& get_waivers(WaiverKind kind);

  /// Whether a result depends on the seed.
  bool is_random(std::size_t result);
  /// Whether a second run with the same seed gives a result again, up to the order of additions.
  bool is_repeatable(std::size_t result);
  /// Notes that rounding can change the shape of a result.
  void add_unstable_shape(std::size_t result) { properties_.unstable_shapes.insert(result); }
  bool has_unstable_shape(std::size_t result) const;

 private:
  /// The results that a run with this seed changes by more than rounding.
  std::set<std::size_t> find_changing_results(std::uint64_t seed);

  Reference& reference_;
  Trial trial_;
  Observation observation_;
  std::vector<Leaf> results_, state_;
  std::optional<std::vector<std::size_t>> compared_results_;
  std::optional<InterpreterPtr> interpreter_;
  std::shared_ptr<Baseline> example_;
  bool repeats_example_ = false;
  bool is_recorded_ = false, has_tested_seed_ = false, has_repeated_ = false;
  Properties properties_;
  std::map<std::pair<std::optional<DType>, int>, BoundEstimator> estimators_;
};

}  // namespace twinrun
