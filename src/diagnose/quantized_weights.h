#pragma once

#include "graph/evaluate.h"

namespace twinrun {

/// A weight of the candidate in a format of 16 bits or fewer, and what it says beside the reference's.
struct QuantizedWeight {
  int node;      ///< The candidate's node that computes with it.
  int value_id;  ///< The input of that node: floats that were dequantized, or levels.
  int bits;
  /// The step that its format needs for the reference's range, in the units of the candidate's value.
  double step = 0;
  int reference_value_id = -1;  ///< Of the weight that it stands for, if one was found.
  /// In the reference's layout. Set only if it is the reference's weight, rounded to its format.
  std::optional<Tensor> dequantized = {};
  std::string deviation = {};  ///< How else it differs from the reference's weight, which a later scale may undo.
  bool is_corrupt = false;     ///< Most of it is the reference's weight, and `deviation` is about the rest.
};

/// Judges each quantized weight of the candidate apart from the arithmetic.
std::vector<QuantizedWeight> compare_quantized_weights(GraphInterpreter& reference, GraphInterpreter& candidate,
                                                       const Inputs& inputs);

}  // namespace twinrun
