#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/text.h"
#include "formats/node_order.h"
#include "formats/onnx_fields.h"
#include "formats/onnx_model.h"
#include "formats/onnx_tensor.h"
#include "formats/protobuf.h"
#include "graph/operators.h"
#include "tensor/elements.h"
#include "twinrun/error.h"

namespace twinrun::onnx {
namespace {

using protobuf::Field;
using protobuf::Fields;
using protobuf::payload;

InputSpec read_port(std::string_view message) {
  InputSpec spec{std::string(payload(message, value_field::name))};
  std::string_view type = payload(message, value_field::type);
  // An optional input takes its element.
  if (const std::string_view optional = payload(type, type_field::optional); !optional.empty())
    type = payload(optional, 1);
  for (const Field& field : Fields(payload(type, type_field::tensor))) {
    if (field.number == tensor_type_field::element) spec.dtype = dtype_of(field.integer());
    if (field.number != tensor_type_field::shape) continue;
    std::vector<Axis>& axes = spec.axes.emplace();
    for (const Field& dimension : Fields(field.bytes)) {
      Axis& axis = axes.emplace_back();
      for (const Field& part : Fields(dimension.bytes)) {
        if (part.number == dimension_field::size) axis.size = part.integer();
        if (part.number == dimension_field::name) axis.name = part.bytes;
      }
    }
  }
  return spec;
}

/// "file:line" from the last frame of a Python stack trace that lies outside PyTorch's own layers.
std::string user_frame(const std::string& trace) {
  std::string found;
  for (const std::string& line : split(trace, '\n')) {
    const std::size_t file = line.find("File \"");
    const std::size_t number = line.find("\", line ");
    if (file == std::string::npos || number == std::string::npos || line.find("/torch/") != std::string::npos) continue;
    found = text("{}:{}", line.substr(file + 6, number - file - 6), std::strtol(&line[number + 8], nullptr, 10));
  }
  return found;
}

/// The module path in the exporter's list of scopes, such as "['', 'stem', 'stem.pool', 'max_pool2d']".
std::string innermost_module(const std::string& scopes) {
  const std::vector<std::string> parts = split(scopes, '\'');
  return parts.size() >= 5 ? parts[parts.size() - 4] : "";
}

/// The numbers that a Constant node holds, under whichever of its attributes.
std::optional<Tensor> get_constant_value(const Value& attributes) {
  if (const auto* tensor = attributes["value"].get_if<Tensor>()) return *tensor;
  for (const char* key : {"value_float", "value_floats"}) {
    if (attributes[key].is_none()) continue;
    const std::vector<double> numbers = numbers_in(attributes[key]);
    return from_doubles(DType::float32,
                        attributes[key].get_if<Value::List>() != nullptr ? Shape{std::ssize(numbers)} : Shape{},
                        numbers);
  }
  if (attributes["value_int"].get_if<std::int64_t>() != nullptr)
    return scalar_to_tensor(attributes["value_int"]).get<Tensor>();
  const auto* list = attributes["value_ints"].get_if<Value::List>();
  if (list == nullptr || list->front().get_if<std::int64_t>() == nullptr) return std::nullopt;
  const auto integers = std::make_shared<std::vector<std::int64_t>>(attributes["value_ints"].items<std::int64_t>());
  return Tensor(DType::int64, {std::ssize(*integers)}, {}, integers->data(), integers);
}

}  // namespace

class ModelReader {
 public:
  explicit ModelReader(Model& model)
      : model_(model), graph_(model.graph_), tensors_(model.bytes_, model.directory_, model.path_) {}

  void read() {
    std::string_view graph;
    for (const Field& field : Fields(model_.bytes_.view)) {
      if (field.number == model_field::ir_version) model_.ir_version_ = field.integer();
      if (field.number == model_field::graph) graph = field.bytes;
      if (field.number == model_field::opset_import) model_.opsets_ += field.whole;
      if (field.number == model_field::functions) model_.functions_ += field.whole;
    }
    if (graph.empty()) throw UsageError("it holds no graph");
    if (model_.opsets_.empty()) throw UsageError("it names no operator set, so it may be truncated");
    read_graph(graph);
    sort_nodes(graph_, model_.nodes_);
    model_.external_data_ = tensors_.external_files();
  }

 private:
  using Names = std::set<std::string_view>;

  int value_id(std::string_view name) {
    const auto [found, added] = value_ids_.try_emplace(std::string(name), static_cast<int>(graph_.values.size()));
    if (added) graph_.values.push_back({found->first});
    return found->second;
  }

  void saw(std::optional<DType> dtype) {
    if (model_.precision_ == DType::int8) return;
    if (dtype == DType::bfloat16 || (dtype == DType::float16 && !model_.precision_)) model_.precision_ = dtype;
  }

  void add_constant(std::string_view name, const std::optional<Tensor>& tensor, std::string_view field) {
    const int number = value_id(name);
    if (!tensor) {
      model_.opaque_[number] = field;
      graph_.values[number].is_opaque = true;
      return;
    }
    graph_.values[number] = {std::string(name), tensor->dtype(), tensor->shape(), *tensor};
    saw(tensor->dtype());
  }

  void read_graph(std::string_view message) {
    std::vector<InputSpec> declared;
    Value::Entries outputs;
    for (const Field& field : Fields(message)) {
      if (field.number == graph_field::node) read_node(field.bytes);
      if (field.number == graph_field::input) declared.push_back(read_port(field.bytes));
      if (field.number == graph_field::output) {
        const std::string_view name = payload(field.bytes, value_field::name);
        outputs.emplace_back(name, value_id(name));
      }
      if (field.number == graph_field::initializer) {
        const StoredTensor stored = tensors_.read(field.bytes);
        add_constant(stored.name, stored.tensor, field.whole);
        if (!stored.tensor && stored.external_data) model_.opaque_data_[value_id(stored.name)] = *stored.external_data;
        release_pages(field.whole.data(), field.whole.size());  // Reading its name brought in much around it.
      }
      if (field.number == graph_field::sparse_initializer) {
        add_constant(tensors_.read(payload(field.bytes, 1)).name, std::nullopt, field.whole);
      }
    }
    graph_.outputs = Value::map(std::move(outputs));
    for (InputSpec& spec : declared) {
      const int number = value_id(spec.name);
      const auto* initializer = graph_.values[number].constant.get_if<Tensor>();
      // Before version 4, every initializer had to be declared as an input, and is a constant all the same.
      if (model_.opaque_.contains(number) || (initializer != nullptr && model_.ir_version_ < 4)) continue;
      model_.declared_inputs_.emplace_back(spec, number);
      if (initializer != nullptr) {
        model_.input_defaults_.emplace(spec.name, *initializer);
        continue;
      }
      graph_.values[number].dtype = spec.dtype;
      saw(spec.dtype);
      graph_.inputs.push_back(number);
      model_.inputs_.push_back(std::move(spec));
    }
  }

  void read_node(std::string_view message) {
    Node node;
    Value::Entries attributes;
    Names outer;
    for (const Field& field : Fields(message)) {
      if (field.number == node_field::input && !field.bytes.empty()) node.inputs.push_back(value_id(field.bytes));
      if (field.number == node_field::output && !field.bytes.empty()) node.outputs.push_back(value_id(field.bytes));
      if (field.number == node_field::name) node.name = field.bytes;
      if (field.number == node_field::op_type) node.op = field.bytes;
      if (field.number == node_field::domain) node.is_call = !field.bytes.empty() && !model_.functions_.empty();
      if (field.number == node_field::attribute) attributes.push_back(read_attribute(field.bytes, outer, 0));
      if (field.number == node_field::metadata) {
        const auto [key, value] = protobuf::string_entry(field.bytes);
        if (key == "pkg.torch.onnx.stack_trace") node.source = user_frame(value);
        if (key == "pkg.torch.onnx.name_scopes") node.module = innermost_module(value);
      }
    }
    for (const std::string_view name : outer) node.inputs.push_back(value_id(name));
    node.attributes = Value::map(std::move(attributes));
    if (node.outputs.empty()) throw UsageError(text("its node \"{}\" has no output", node.name));
    const std::string output = graph_.values[node.outputs[0]].name;
    if (const auto tensor = node.op == "Constant" ? get_constant_value(node.attributes) : std::nullopt)
      return add_constant(output, tensor, {});
    if (const auto* to = node.attributes["to"].get_if<std::int64_t>(); to != nullptr && node.op == "Cast") {
      saw(graph_.values[node.outputs[0]].dtype = dtype_of(*to));
    }
    if (involves_quantization(node)) model_.precision_ = DType::int8;
    if (node.name.empty()) node.name = output;
    graph_.nodes.push_back(std::move(node));
    model_.nodes_.push_back(message);
  }

  std::pair<std::string, Value> read_attribute(std::string_view message, Names& outer, int depth) {
    std::pair<std::string, Value> attribute;
    auto& [name, value] = attribute;
    std::vector<std::int64_t> integers;
    std::vector<double> reals;
    for (const Field& field : Fields(message)) {
      const std::uint32_t number = field.number;
      if (number == attribute_field::name) name = field.bytes;
      if (number == attribute_field::integer) value = field.integer();
      if (number == attribute_field::string) value = field.bytes;
      if (number == attribute_field::integers) field.append_to(integers);
      if (number == attribute_field::real && field.bytes.size() == 4) value = double{load<float>(field.bytes.data())};
      for (std::size_t at = 0; number == attribute_field::reals && at + 4 <= field.bytes.size(); at += 4) {
        reals.push_back(load<float>(&field.bytes[at]));
      }
      if (number == attribute_field::tensor) {
        if (const auto tensor = tensors_.read(field.bytes).tensor) value = *tensor;
      }
      if (number == attribute_field::graph) {
        outer.merge(outer_names(field.bytes, depth + 1));
        value = Bytes{field.bytes, model_.bytes_.owner}.tensor();
      }
    }
    if (!integers.empty()) value = Value::list(integers);
    if (!reals.empty()) value = Value::list(reals);
    return attribute;
  }

  /// The names that a subgraph reads but does not define.
  Names outer_names(std::string_view graph, int depth) {
    if (depth > Model::max_depth) throw UsageError(text("its subgraphs are nested over {} deep", Model::max_depth));
    Names used;
    std::set<std::string, std::less<>> defined{""};
    for (const Field& field : Fields(graph)) {
      if (field.number == graph_field::input) defined.emplace(payload(field.bytes, value_field::name));
      if (field.number == graph_field::output) used.insert(payload(field.bytes, value_field::name));
      if (field.number == graph_field::initializer) defined.insert(tensors_.read(field.bytes).name);
      for (const Field& part : Fields(field.number == graph_field::node ? field.bytes : "")) {
        if (part.number == node_field::input) used.insert(part.bytes);
        if (part.number == node_field::output) defined.emplace(part.bytes);
        if (part.number == node_field::attribute) read_attribute(part.bytes, used, depth);
      }
    }
    std::erase_if(used, [&](std::string_view name) { return defined.contains(name); });
    return used;
  }

  Model& model_;
  Graph& graph_;
  TensorReader tensors_;
  std::unordered_map<std::string, int> value_ids_;
};

Model::Model(Bytes bytes, std::filesystem::path path, std::filesystem::path directory)
    : bytes_(std::move(bytes)), path_(std::move(path)), directory_(std::move(directory)) {
  try {
    ModelReader(*this).read();
  } catch (const UsageError& error) {
    throw UsageError(
        text("cannot read {} as an ONNX model: {}", path_.empty() ? "the model" : path_.string(), error.what()));
  }
}

std::shared_ptr<const Model> Model::with_inputs(const std::vector<std::string>& names) const {
  const auto model = std::make_shared<Model>(*this);
  model->inputs_.clear();
  model->graph_.inputs.clear();
  for (const auto& [spec, value_id] : declared_inputs_) {
    if (input_defaults_.contains(spec.name) && !std::ranges::contains(names, spec.name)) continue;
    model->graph_.values[value_id] = {spec.name, spec.dtype};
    model->graph_.inputs.push_back(value_id);
    model->inputs_.push_back(spec);
  }
  return model;
}

}  // namespace twinrun::onnx
