#pragma once

#include "graph/capability.h"

namespace twinrun {

/// One test of both sides: a new session, these earlier calls, and then these inputs.
struct Trial {
  enum Trait : std::uint8_t {
    given = 1,    ///< The user's own inputs.
    typical = 2,  ///< Distributed as the user's are.
    new_shape = 4,
    special = 8,          ///< NaN, infinite, empty or huge inputs.
    undeclared = 16,      ///< A layout or a float width that the candidate never promised to take, so it may raise.
    declared_shape = 32,  ///< A shape inside the axis ranges that the user declared, which the candidate must take.
  };

  Inputs inputs;
  std::vector<Inputs> history = {};
  std::string when = {};  ///< What is particular about the inputs, to follow the word "when".
  unsigned traits = 0;
  int number = 0;
  std::uint64_t seed = 0;
  int sample = 0;                           ///< See Call::sample.
  double growth = 1;                        ///< How much larger than the example's its values are meant to be.
  std::optional<DType> earlier_dtype = {};  ///< The example's type of float, where this trial has another.

  bool is(unsigned any_of) const { return (traits & any_of) != 0; }
  /// The last call, on a model in its initial state.
  Call create_call(double timeout) const { return {inputs, seed, true, timeout, sample}; }
};

/// What one side did in a trial.
struct Observation {
  Outcome outcome;
  bool overwrites = false;  ///< A call changed what the one before it had returned.
};

Result<Observation> perform(Executable& executable, const Trial& trial, double timeout);

/// The nodes of the trial's last call. The interpreter is null if this model cannot list them.
Result<InterpreterPtr> create_trial_interpreter(Executable& executable, const Trial& trial, bool decomposes,
                                                double timeout);

/// The leaves of the outputs, and then each input as it was after the call.
std::vector<Leaf> results_of(const Outcome& outcome, const Inputs& inputs);

/// A tensor or a number as a tensor. Empty for any other value.
std::optional<Tensor> as_tensor(const Value& value);

}  // namespace twinrun
