#pragma once

#include "base/random.h"
#include "graph/evaluate.h"
#include "graph/use_def.h"
#include "tolerance/amplitude.h"

namespace twinrun {

/// Adds to values the errors that another correct implementation could make. How far that moves a model's outputs is
/// their error bound, whatever the model does to amplify or damp rounding.
class Perturber {
 public:
  struct Options {
    std::uint64_t seed = 0;
    std::optional<DType> precision = {};  ///< Round every float at least this coarsely.
    double gain = 1;                      ///< A negative gain mirrors the errors.
    bool by_value = false;                ///< Equal values get equal errors, as they do in real arithmetic.
    int weight_bits = 8;                  ///< Where `precision` is int8.
  };

  explicit Perturber(const Options& options) : options_(options), random_(options.seed) {}

  /// Changes the last bit of floats.
  Tensor input(const Tensor& tensor);
  /// Replaces the outputs of a node that has run.
  void node(const Graph& graph, int number, const Value::List& inputs, Value::List& outputs);

  /// The same, and where the precision is int8, with the noise of quantizing the node's operands and its result.
  void node(GraphInterpreter& interpreter, int number, const Value::List& inputs, Value::List& outputs);

  /// The node so far whose own rounding is largest beside its result, or -1.
  int roughest_node() const { return roughest_node_; }

 private:
  Tensor apply(const Tensor& tensor, const Amplitude& amplitude);
  template <class Real, class Bits>
  Tensor apply_as(const Tensor& tensor, const Amplitude& amplitude);

  /// Adds the error of rounding to `level_count` levels over the range of `tensor`.
  Tensor quantize(const Tensor& tensor, double level_count);

  Options options_;
  std::shared_ptr<const UseDefIndex> use_def_;
  Random random_;
  int roughest_node_ = -1;
  double roughest_ = 0;
};

}  // namespace twinrun
