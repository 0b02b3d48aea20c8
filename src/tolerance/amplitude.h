#pragma once

#include "twinrun/graph.h"

// How far another correct kernel's result may be from a node's own.
namespace twinrun {

/// How large one element's error may be: `relative` times its value, plus `absolute`, plus `extra_scale` times
/// the magnitude of its element of `extra`.
struct Amplitude {
  double relative = 0;
  double absolute = 0;
  std::optional<Tensor> extra = {};
  double extra_scale = 1;
  bool spare_exact = false;  ///< Leave results that are evidently exact.
};

/// `output` is the real view of one of the node's results.
Amplitude amplitude_of(const Graph& graph, const Node& node, const Value::List& inputs, const Tensor& output);

/// The factor by which a normalization loses digits if it takes the variance in one pass, as the mean square less the
/// squared mean. It is 1 for any other node.
double variance_loss(const Node& node, const Value::List& inputs);

/// How many adjacent elements of a normalization's input share one statistic.
std::int64_t get_statistic_length(const Node& node, const Value::List& inputs);

}  // namespace twinrun
