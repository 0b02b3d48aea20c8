#include "graph/operators.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/text.h"

namespace twinrun {

using enum Rounding;
using enum Operator::Trait;

std::vector<std::string> parts_of(const Node& node) {
  static const std::unordered_map<std::string, std::string_view> lowerings{
      {"silu", "sigmoid mul"},     {"hardswish", "hardsigmoid mul"}, {"mish", "softplus tanh mul"},
      {"softsign", "abs add div"}, {"logsigmoid", "sigmoid log"},    {"logsoftmax", "softmax log"},
  };
  const auto found = lowerings.find(operator_of(node).name);
  return found == lowerings.end() ? std::vector<std::string>{} : split(found->second, ' ');
}

bool sets_size(const Node& node, std::size_t position) {
  static const std::unordered_map<std::string, std::size_t> first_positions{
      {"range", 0},          {"constantofshape", 0},
      {"hannwindow", 0},     {"hammingwindow", 0},
      {"blackmanwindow", 0}, {"melweightmatrix", 0},
      {"resize", 1},         {"onehot", 1},
      {"affinegrid", 1},     {"col2im", 1},
      {"centercroppad", 1},  {"dft", 1},
      {"expand", 1},         {"tile", 1},
      {"maxunpool", 2},
  };
  const Operator op = operator_of(node);
  // PyTorch's fill is of this family too, and takes a tensor for its shape alone.
  if (op.family == Family::constant_of_shape && node.op != "ConstantOfShape") return false;
  const auto found = first_positions.find(op.name);
  return found != first_positions.end() && position >= found->second;
}

bool is_discontinuous(const Graph& graph, const Node& node) {
  const auto holds_integers = [&](int value_id) {
    return is_exact(graph.values[value_id].dtype.value_or(DType::float32));
  };
  const Operator op = operator_of(node);
  if (node.inputs.empty() || holds_integers(node.inputs[0]) || op.is(reads_shape)) return false;
  if (op.is(discontinuous) || !node.attributes["rounding_mode"].is_none()) return true;
  // Floats in and integers out: a cast, or the indices of a maximum.
  return op.family != Family::max_pool && !node.outputs.empty() && holds_integers(node.outputs.back());
}

bool involves_quantization(const Node& node) {
  const auto has_marker = [](std::string_view content) {
    return std::ranges::any_of(
        std::array{"uantize", "Integer", "QLinear", "QGemm", "QAttention", "MatMulNBits", "MatMulBnb4"},
        [&](const char* marker) { return content.contains(marker); });
  };
  const auto has_quantized_body = [&](const char* key) {
    const auto* body = node.attributes[key].get_if<Tensor>();
    return body != nullptr && has_marker(body->bytes());
  };
  return has_marker(node.op) ||
         std::ranges::any_of(std::array{"body", "then_branch", "else_branch"}, has_quantized_body);
}

Shape axes_of(const Node& node, const Value::List& inputs, std::size_t rank) {
  std::vector<double> given;
  for (const char* key : {"dim", "axis", "axes"}) {
    if (given.empty()) given = numbers_in(node.attributes[key]);
  }
  const Rounding rounding = operator_of(node).rounding;
  if (given.empty() && inputs.size() == 2 && (rounding == sum || rounding == running_sum))
    given = numbers_in(inputs[1]);
  Shape axes;
  for (const double axis : given) {
    const auto count = static_cast<double>(rank);
    if (-count <= axis && axis < count) axes.push_back(static_cast<std::int64_t>(axis < 0 ? axis + count : axis));
  }
  return axes;
}

}  // namespace twinrun
