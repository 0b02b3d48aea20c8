#pragma once

#include "base/random.h"
#include "diagnose/quantized_weights.h"
#include "graph/use_def.h"

namespace twinrun {

/// Runs a quantized candidate's nodes a second time, with each quantized value moved by up to one step. How far that
/// moves a later value is the error that quantization explains there.
class QuantizationNoise {
 public:
  /// The weights that have a `dequantized` value add no noise, as the reference computes with those too.
  QuantizationNoise(GraphInterpreter& candidate, const std::vector<QuantizedWeight>& weights, std::uint64_t seed);

  /// For each node in order, once it has run.
  void follow(int node, Value::List inputs, const Value::List& outputs);
  /// Null if no quantized value leads to it.
  const Tensor* find_moved(int value_id) const;
  /// The value has been replaced with an exact one.
  void forget(int value_id) { moved_.erase(value_id); }

 private:
  bool move_operands(int node, Value::List& inputs);
  std::optional<Tensor> move_result(int node, const Value::List& inputs, const Tensor& result);
  /// Moves half of the elements by `step`. Levels move by whole ones, and so less often if `step` is under 1.
  Tensor move(const Tensor& tensor, double step);

  GraphInterpreter& candidate_;
  UseDefIndex use_def_;
  std::multimap<int, QuantizedWeight> weights_;  ///< By node.
  Random random_;
  std::map<int, Value> moved_;
};

}  // namespace twinrun
