#pragma once

#include "tolerance/trial.h"

namespace twinrun {

/// The trusted side, with what has been learnt about it from its first call.
class Reference {
 public:
  /// `interpreter` is the runner's interpreter for `example`, or null.
  Reference(ExecutablePtr runner, const GraphInterpreter* interpreter, const Inputs& example, double timeout);

  Executable& runner() const { return *runner_; }
  /// Null if there is none.
  Executable* get_float64_model();
  double timeout() const { return timeout_; }

  /// Whether last-bit changes of an input could flip a decision that is exact in any implementation, as in `x >= 6`.
  bool is_decisive(std::size_t input) const { return decisive_[input]; }
  /// Whether rounding can flip something, such as an argmax.
  bool is_discontinuous() const { return is_discontinuous_; }
  /// Roughly the elements that one call touches. It sets how goals are packed into trials.
  double work() const { return work_; }
  bool is_small() const { return work_ < 3e5; }
  bool is_large() const { return work_ > 5e6; }

  bool has_graph() const { return operator_traits_ != ~0U; }
  /// Whether the example's graph is known and has no node with any of these Operator traits.
  bool lacks_operators(unsigned traits) const { return (operator_traits_ & traits) == 0; }

  std::vector<std::string> input_names;  ///< For messages.

 private:
  ExecutablePtr runner_, float64_model_;
  bool has_tried_float64_ = false;
  double timeout_;
  std::vector<bool> decisive_;
  bool is_discontinuous_ = true;
  unsigned operator_traits_ = ~0U;
  double work_ = 0;
};

}  // namespace twinrun
