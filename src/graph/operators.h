#pragma once

#include <string>

#include "twinrun/graph.h"

namespace twinrun {

/// How a correct implementation of an operator may round.
enum class Rounding : std::uint8_t {
  exact,
  arithmetic,     ///< One correctly rounded operation.
  function,       ///< A few ULPs of the result.
  saturating,     ///< A few ULPs of 1, however small the result: sigmoid is 0.5 plus a polynomial.
  gated,          ///< A saturating function times the input.
  product,        ///< A sum of products, in blocks.
  sum,            ///< A sum over axes, in any order.
  running_sum,    ///< A sum that outputs each partial sum.
  normalising,    ///< Divides by a statistic of many elements.
  spectral,       ///< A Fourier transform, whose error is spread over all of its result.
  interpolating,  ///< Reads its input between elements, at positions that are rounded.
};

/// The operators that some rule of the engine is about.
enum class Family : std::uint8_t {
  other,
  abs,
  add,
  affine_grid,
  argmax,
  batch_normalization,
  cast,
  cdist,
  ceil,
  clip,
  concat,
  constant_of_shape,
  conv,
  copy,
  ctc_loss,
  cumulative_product,
  cumulative_sum,
  dequantize,
  dft,
  div,
  dropout,
  dynamic_quantize,
  exp,
  expand,
  fake_quantize,
  floor,
  gather,
  group_normalization,
  identity,
  layer_normalization,
  log_softmax,
  matmul,
  max,
  max_pool,
  mod,
  mul,
  neg,
  nll_loss,
  non_max_suppression,
  pow,
  quantize,
  reduce_log_sum_exp,
  reduce_max,
  reduce_sum,
  relu,
  repeat_interleave,
  reshape,
  resize,
  reverse_sequence,
  roll,
  round,
  scatter,
  shape,
  sigmoid,
  slice,
  softmax,
  softplus,
  split,
  sqrt,
  standard_deviation,
  sub,
  tanh,
  top_k,
  transpose,
  trilu,
  variance,
};

/// What the engine knows of an operator, under every framework's name for it.
struct Operator {
  enum Trait : std::uint16_t {
    moves = 1,           ///< It only rearranges or converts elements.
    discontinuous = 2,   ///< A tiny change of its input can change its output by a lot.
    reads_shape = 4,     ///< It ignores its input's elements.
    looks_up = 8,        ///< Its later integer inputs index into its first.
    counts = 16,         ///< An integer input decides how much it does.
    open_order = 32,     ///< It does not promise the order of ties.
    compares = 64,       ///< It sets its input against a threshold.
    decides = 128,       ///< It hands a value to the host language's own logic.
    may_drop_nan = 256,  ///< It selects among elements, and runtimes differ in whether NaN is selected.
  };

  std::string name;  ///< The same under every framework's name for it.
  Family family = Family::other;
  Rounding rounding = Rounding::function;
  unsigned traits = 0;

  bool is(unsigned any_of) const { return (traits & any_of) != 0; }
};

Operator operator_of(const Node& node);
/// The operator names of the nodes that exporters commonly make of a node, in order. Empty if there is no such form.
std::vector<std::string> parts_of(const Node& node);

/// Whether the values of a node's input, rather than its shape, decide how large the result is.
bool sets_size(const Node& node, std::size_t position);

/// Whether the node can turn a tiny change of a float into a large one.
bool is_discontinuous(const Graph& graph, const Node& node);

/// Whether a node makes, reads or computes with quantized values, also inside a subgraph of its own.
bool involves_quantization(const Node& node);

/// The axes that a node acts along, made non-negative. Empty if it names none.
Shape axes_of(const Node& node, const Value::List& inputs, std::size_t rank);

}  // namespace twinrun
