#pragma once

#include <list>

#include "compare/layouts.h"
#include "graph/evaluate.h"
#include "graph/use_def.h"
#include "tolerance/perturber.h"
#include "twinrun/compare.h"
#include "twinrun/runner.h"

namespace twinrun {

/// The values of one run of an interpreter. It keeps an outline of each, but only the most recently used of the values
/// themselves, and computes another again when it is asked for. So memory does not grow with a model's depth, and
/// going through the values in order costs one more run.
class Trace {
 public:
  static constexpr std::size_t default_budget = 64 << 20;

  struct TensorSummary {
    Tensor header;                ///< Its dtype and shape, without elements.
    std::vector<Sample> samples;  ///< Of its real view, and then of that in each of other_orders().
    double signal = 0;            ///< The largest magnitude, once the noise has been measured.
  };

  /// Runs beside the first one, which measure how far rounding at a precision moves each value.
  struct Probes {
    int count;
    std::optional<DType> precision;
    std::uint64_t seed;
  };

  /// Throws NodeError.
  Trace(InterpreterPtr interpreter, const Inputs& inputs, const Probes& probes = {},
        std::size_t budget = default_budget);

  const InterpreterPtr& interpreter() const { return interpreter_; }
  const Graph& graph() const { return interpreter_->graph(); }
  const UseDefIndex& use_def() const { return use_def_; }
  const Inputs& inputs() const { return inputs_; }

  /// Null for what is not a tensor.
  const TensorSummary* summary(int value_id) const { return summaries_[value_id] ? &*summaries_[value_id] : nullptr; }
  Value value(int value_id) const;
  /// For a value that has an outline.
  Tensor tensor(int value_id) const { return value(value_id).get<Tensor>(); }
  /// Saves computing a dropped value again, if this tensor is that value bit for bit.
  void offer(int value_id, const Tensor& tensor) const;
  std::size_t bytes_held() const { return bytes_held_; }

  /// For nodes that cannot be replayed, measures the noise from those observed on inputs with other last bits.
  void measure_noise(std::optional<DType> precision, GraphInterpreter& probe, const Inputs& inputs);
  /// What another implementation of a value may be off by. Exact until the noise has been measured.
  const Tolerance& tolerance(int value_id) const { return tolerances_[value_id]; }

 private:
  void add_summary(int value_id, const Value& value);
  void hold(int value_id, const Value& value) const;
  void make_room(int node) const;
  Hook probe_hook(Perturber& perturber, std::optional<DType> precision);
  void learn(int value_id, const Value& probe, std::optional<DType> precision, double margin);

  InterpreterPtr interpreter_;
  UseDefIndex use_def_;
  Inputs inputs_;
  std::size_t budget_;
  std::vector<std::optional<TensorSummary>> summaries_;
  std::vector<Tolerance> tolerances_;

  mutable Value::List values_;
  mutable std::list<int> recent_;  ///< The values whose values can be dropped, the least recently used first.
  mutable std::vector<std::optional<std::list<int>::iterator>> places_;
  mutable std::vector<std::string> digests_;  ///< Of the values that have been dropped.
  mutable std::size_t bytes_held_ = 0;
};

/// The value of one of results_of() a run, or -1.
int get_result_value_id(const Graph& graph, const std::vector<Leaf>& results, int result);

}  // namespace twinrun
