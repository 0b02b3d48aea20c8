#include "trials/input_roles.h"

#include <algorithm>
#include <cmath>

#include "graph/operators.h"
#include "graph/use_def.h"

namespace twinrun {
namespace {

using Role = InputProfile::Role;

/// What an operator defines for one of its inputs.
enum class Constraint : std::uint8_t { fixed, positive, non_negative, probability, boxes, example_range };

std::optional<Constraint> find_constraint(const Node& node, std::size_t position) {
  using enum Constraint;
  static const std::map<std::pair<Family, std::size_t>, Constraint> table{
      {{Family::quantize, 1}, positive},
      {{Family::dequantize, 1}, positive},
      {{Family::non_max_suppression, 0}, boxes},
      {{Family::non_max_suppression, 2}, non_negative},
      {{Family::non_max_suppression, 3}, probability},
      {{Family::dropout, 1}, probability},
      {{Family::cumulative_sum, 1}, fixed},
      {{Family::cumulative_product, 1}, fixed},
      {{Family::dft, 2}, fixed},
      {{Family::split, 1}, fixed},
      {{Family::top_k, 1}, positive},
      {{Family::reverse_sequence, 1}, example_range},
      {{Family::ctc_loss, 1}, example_range},
      {{Family::ctc_loss, 2}, example_range},
      {{Family::ctc_loss, 3}, example_range},
  };
  const Operator op = operator_of(node);
  if (const auto found = table.find({op.family, position}); found != table.end()) return found->second;
  const bool takes_axes = op.name.starts_with("reduce") || node.op == "Squeeze" || node.op == "Unsqueeze";
  if ((takes_axes && position == 1) || ((node.op == "Slice" || node.op == "Pad") && position >= 3)) return fixed;
  if (node.op == "BatchNormalization" && position == 4) return non_negative;
  if (node.op.starts_with("QLinear") && (position == 1 || position == 4 || position == 6)) return positive;
  return std::nullopt;
}

void apply_constraint(InputProfile& input, Constraint constraint, bool holds_integers) {
  const double smallest = input.low > 0 ? input.low / 100 : 0.01;
  if (constraint == Constraint::fixed) input.role = Role::fixed;
  if (constraint == Constraint::boxes) input.holds_boxes = true;
  if (constraint == Constraint::positive) input.valid = Range{holds_integers ? 1 : smallest, 1e4 * input.scale()};
  if (constraint == Constraint::non_negative) input.valid = Range{0, 1e4 * input.scale()};
  if (constraint == Constraint::probability) input.valid = Range{0, 0.99};
  if (constraint == Constraint::example_range) input.valid = Range{input.low, input.high};
}

std::size_t get_position(const Node& node, int value_id) {
  return std::ranges::find(node.inputs, value_id) - node.inputs.begin();
}

void read_constraints(InputProfile& input, const UseDefIndex& use_def, int start, bool holds_integers) {
  use_def.follow(start, [&](const Node& node, int value_id) {
    const std::size_t position = get_position(node, value_id);
    if (const std::optional<Constraint> constraint = find_constraint(node, position))
      apply_constraint(input, *constraint, holds_integers);
    return operator_of(node).is(Operator::moves) && position == 0;
  });
  // LAPACK does not define its results for NaN or infinities, and some of its routines crash on them.
  use_def.follow(start, [&](const Node& node, int /*value_id*/) {
    const bool is_iterative = node.op.contains("linalg") &&
                              (node.op.contains("eig") || node.op.contains("svd") || node.op.contains("lstsq") ||
                               node.op.contains("pinv") || node.op.contains("matrix_exp"));
    if (is_iterative && !input.valid) input.valid = Range{-1e6 * input.scale(), 1e6 * input.scale()};
    return !operator_of(node).is(Operator::reads_shape);
  });
}

/// The size of the axis that a node's input indexes, or 0.
std::int64_t get_table_size(const Graph& graph, const Node& node, std::size_t position) {
  const std::optional<Shape>& table = graph.values[node.inputs[0]].shape;
  if (!table || table->empty()) return 0;
  if (operator_of(node).family == Family::nll_loss) return (*table)[table->size() > 1 ? 1 : 0];
  const Shape axes = axes_of(node, {}, table->size());
  return (*table)[axes.empty() ? std::min(position - 1, table->size() - 1) : axes[0]];
}

void add_table(InputProfile& input, const Graph& graph, const Node& node, std::int64_t size) {
  input.table_size = input.table_size > 0 ? std::min(input.table_size, size) : size;
  input.tables.push_back(node.inputs[0]);
  // ONNX's operators count negative indices from the end, and of PyTorch's only plain indexing does.
  const bool takes_negative = operator_of(node).family != Family::nll_loss &&
                              (std::isupper(node.op[0]) != 0 || node.op == "index" || node.op.starts_with("index_put"));
  const bool took_negative = !input.valid || input.valid->low < 0;
  const auto rows = static_cast<double>(input.table_size);
  input.valid = Range{takes_negative && took_negative ? -rows : 0, rows - 1};
  for (const double index : numbers_in(node.attributes["ignore_index"])) input.ignored = index;
  for (const double index : numbers_in(node.attributes["padding_idx"])) {
    if (index >= 0 && graph.values[node.inputs[0]].shape) input.ignored = index;
  }
}

/// Returns whether the input is an index into a table whose size is not known.
bool read_integer_uses(InputProfile& input, const Graph& graph, const UseDefIndex& use_def, int start) {
  bool is_index = false;
  bool is_count = false;
  bool has_unknown_table = false;
  std::set<int> unchanged{start};
  use_def.follow(start, [&](const Node& node, int value_id) {
    const Operator op = operator_of(node);
    const std::size_t position = get_position(node, value_id);
    const DType dtype = graph.values[value_id].dtype.value_or(DType::int64);
    if (op.is(Operator::reads_shape) || !is_exact(dtype) || dtype == DType::boolean) return false;
    const bool is_payload = op.family == Family::scatter && position + 1 == node.inputs.size() && position > 1;
    if ((op.is(Operator::looks_up) && position > 0 && !is_payload) ||
        (op.family == Family::nll_loss && position == 1)) {
      is_index = true;
      const std::int64_t size = unchanged.contains(value_id) ? get_table_size(graph, node, position) : 0;
      if (size > 0) add_table(input, graph, node, size);
      has_unknown_table |= size == 0;
      return false;
    }
    const bool is_size = op.is(Operator::moves)
                             ? position > 0 && op.family != Family::concat && op.family != Family::copy
                             : op.is(Operator::counts);
    is_count |= is_size || (op.family == Family::repeat_interleave && node.inputs.size() == 1);
    if (op.is(Operator::moves) && unchanged.contains(value_id))
      unchanged.insert(node.outputs.begin(), node.outputs.end());
    // A remainder makes an index of any integer, as a hash does.
    return op.family != Family::mod && (!op.is(Operator::discontinuous) || op.rounding == Rounding::arithmetic);
  });
  if (input.table_size > 0) {
    input.role = Role::index;
  } else if (input.role != Role::mask && (is_index || is_count)) {
    input.role = is_count ? Role::count : Role::index;
  }
  return has_unknown_table;
}

/// Whether an input of a few numbers, after some arithmetic, is the size of something or a factor of it.
bool is_size(const UseDefIndex& use_def, int start) {
  bool found = false;
  use_def.follow(start, [&](const Node& node, int value_id) {
    found |= sets_size(node, get_position(node, value_id));
    const Operator op = operator_of(node);
    const bool rounds = op.family == Family::floor || op.family == Family::ceil || op.family == Family::round;
    return rounds || (op.rounding <= Rounding::arithmetic && !op.is(Operator::reads_shape | Operator::discontinuous));
  });
  return found;
}

}  // namespace

void read_input_roles(Profile& profile, const Graph* graph, const Inputs& example) {
  const std::optional<UseDefIndex> use_def = graph != nullptr ? std::optional<UseDefIndex>(*graph) : std::nullopt;
  const bool is_opaque = graph == nullptr || graph->calls_opaque_kernel;
  for (std::size_t k = 0; k < profile.size(); ++k) {
    InputProfile& input = profile[k];
    bool may_be_out_of_range = is_opaque && input.role == Role::integer;
    if (const int value_id = graph != nullptr ? graph->inputs[k] : -1; value_id >= 0) {
      const bool holds_integers = is_exact(graph->values[value_id].dtype.value_or(DType::float32));
      if (holds_integers) may_be_out_of_range |= read_integer_uses(input, *graph, *use_def, value_id);
      use_def->follow(value_id, [&](const Node& node, int /*value_id*/) {
        const Operator op = operator_of(node);
        input.is_read |= op.is(Operator::decides) || node.op == "If";
        return !input.is_read && !op.is(Operator::reads_shape);
      });
      constexpr std::int64_t max_axes = 8;
      const bool is_plain = input.role == Role::feature || input.role == Role::integer;
      if (is_plain && !example.empty() && example[k].size() <= max_axes && is_size(*use_def, value_id))
        input.role = Role::count;
      read_constraints(input, *use_def, value_id, holds_integers);
    }
    // An index that is out of range breaks a CUDA context for the whole process.
    if (may_be_out_of_range && !example.empty() && !example[k].device().is_cpu())
      input.valid = Range{input.low, input.high};
    // The samples are valid by definition.
    if (input.valid && !example.empty() && !input.ignored)
      input.valid = Range{std::min(input.valid->low, input.low), std::max(input.valid->high, input.high)};
  }
}

}  // namespace twinrun
