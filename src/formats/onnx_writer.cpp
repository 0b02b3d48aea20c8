#include <algorithm>
#include <set>

#include "formats/onnx_fields.h"
#include "formats/onnx_model.h"
#include "formats/onnx_tensor.h"
#include "formats/protobuf.h"

namespace twinrun::onnx {
namespace {

using protobuf::bytes_field;
using protobuf::Field;
using protobuf::Fields;
using protobuf::integer_field;

std::string type_of(const Value& value, bool with_shape) {
  if (const auto* list = value.get_if<Value::List>()) {
    const Value item = list->empty() ? Value(Tensor()) : list->front();
    return bytes_field(type_field::sequence, bytes_field(1, type_of(item, false)));
  }
  const auto& tensor = value.get<Tensor>();
  std::string type = integer_field(tensor_type_field::element, code_of(tensor.dtype()));
  std::string shape;
  for (const std::int64_t size : tensor.shape()) {
    shape += bytes_field(1, with_shape ? integer_field(dimension_field::size, size) : "");
  }
  return bytes_field(type_field::tensor, type + bytes_field(tensor_type_field::shape, shape));
}

}  // namespace

bool Model::has_body(int node) const {
  bool found = graph_.nodes[node].is_call;
  for (const Field& field : Fields(nodes_[node]))
    found |= field.number == node_field::attribute && !protobuf::payload(field.bytes, attribute_field::graph).empty();
  return found;
}

std::string Model::write(const Subgraph& subgraph, const Value::List& example, bool with_shapes,
                         const Aliases& aliases) const {
  const auto renamed = [&](std::string_view name) -> std::string_view {
    const auto found = aliases.find(name);
    return found == aliases.end() ? name : found->second;
  };
  std::string graph = bytes_field(graph_field::name, "piece");
  std::set<int> read(subgraph.outputs.begin(), subgraph.outputs.end());
  bool needs_functions = false;
  for (const int node : subgraph.nodes) {
    std::string encoded;
    for (const Field& field : Fields(nodes_[node])) {
      const std::uint32_t number = field.number;
      if (number == node_field::input || number == node_field::output) {
        encoded += bytes_field(number, renamed(field.bytes));
      } else if (number == node_field::name ? aliases.empty()
                                            : number != node_field::doc && number != node_field::metadata) {
        encoded += field.whole;
      }
    }
    needs_functions |= has_body(node);
    graph += bytes_field(graph_field::node, encoded);
    read.insert(graph_.nodes[node].inputs.begin(), graph_.nodes[node].inputs.end());
  }

  const auto name_of = [&](int value_id) {
    return bytes_field(value_field::name, renamed(graph_.values[value_id].name));
  };
  for (std::size_t k = 0; k < subgraph.inputs.size(); ++k) {
    const std::string type = bytes_field(value_field::type, type_of(example[k], with_shapes));
    graph += bytes_field(graph_field::input, name_of(subgraph.inputs[k]) + type);
    read.erase(subgraph.inputs[k]);
  }
  for (const int value_id : subgraph.outputs) graph += bytes_field(graph_field::output, name_of(value_id));
  for (const int value_id : read) {
    const auto replaced = subgraph.constants.find(value_id);
    const Tensor* value =
        replaced != subgraph.constants.end() ? &replaced->second : graph_.values[value_id].constant.get_if<Tensor>();
    if (value != nullptr)
      graph += bytes_field(graph_field::initializer, write_tensor(graph_.values[value_id].name, *value));
    if (opaque_data_.contains(value_id)) {
      const std::string_view message = protobuf::payload(opaque_.at(value_id), graph_field::initializer);
      graph += bytes_field(graph_field::initializer, inline_external_data(message, opaque_data_.at(value_id).view));
    } else if (opaque_.contains(value_id)) {
      graph += opaque_.at(value_id);
    }
  }

  // Before version 4, every initializer had to be an input as well.
  return integer_field(model_field::ir_version, std::max<std::int64_t>(ir_version_, 4)) +
         bytes_field(model_field::graph, graph) + opsets_ + (needs_functions ? functions_ : "");
}

}  // namespace twinrun::onnx
