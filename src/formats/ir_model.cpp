#include "formats/ir_model.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <ranges>
#include <sstream>

#include "base/text.h"
#include "formats/node_order.h"
#include "formats/saved.h"

namespace twinrun::ir {
namespace {

using pugi::xml_node;

/// In the order of DType.
constexpr auto type_names = std::to_array<std::string_view>(
    {"boolean", "i8", "i16",    "i32", "i64",  "u8",  "u16", "u32", "u64", "f8e4m3", "?",
     "f8e5m2",  "?",  "f8e8m0", "f16", "bf16", "f32", "f64", "?",   "?",   "?"});

/// The same, as ports name them.
constexpr auto precision_names = std::to_array<std::string_view>(
    {"BOOL",   "I8", "I16",    "I32",  "I64",  "U8",   "U16",  "U32", "U64", "F8E4M3", "?",
     "F8E5M2", "?",  "F8E8M0", "FP16", "BF16", "FP32", "FP64", "?",   "?",   "?"});

std::optional<DType> dtype_of(xml_node port) {
  const auto* found = std::ranges::find(precision_names, port.attribute("precision").value());
  return found == precision_names.end() ? std::nullopt
                                        : std::optional(static_cast<DType>(found - precision_names.begin()));
}

Shape shape_of(xml_node port) {
  Shape shape;
  for (const xml_node size : port.children("dim")) shape.push_back(size.text().as_llong(-1));
  if (shape.size() > max_rank) throw UsageError(text("a port has over {} axes", max_rank));
  return shape;
}

/// Adds the bounds that a Parameter's shape, such as "1..4,?,..8,3", gives its dynamic axes.
void read_axis_bounds(std::string_view shape, std::vector<Axis>& axes) {
  const std::vector<std::string> dimensions = split(shape, ',');
  for (auto [axis, dimension] : std::views::zip(axes, dimensions)) {
    const std::size_t dots = dimension.find("..");
    if (dots == std::string::npos || axis.size >= 0) continue;
    std::from_chars(dimension.data() + dimension.find_first_not_of(' '), dimension.data() + dots, axis.minimum);
    std::from_chars(dimension.data() + dots + 2, dimension.data() + dimension.size(), axis.maximum);
  }
}

bool is_static(const Shape& shape) {
  return std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; });
}

std::string first_name(xml_node port, xml_node layer) {
  const std::string names = port.attribute("names").value();
  return names.empty() ? layer.attribute("name").value() : names.substr(0, names.find(','));
}

/// A number or a list of numbers where the text is one, so that attributes compare with other frameworks'.
Value attribute_value(const std::string& words) {
  Value::List numbers;
  for (const std::string& word : split(words, ',')) {
    char* end = nullptr;
    numbers.emplace_back(std::strtod(word.c_str(), &end));
    if (word.empty() || *end != '\0')
      return words == "true" || words == "false" ? Value(words == "true") : Value(words);
  }
  return numbers.size() == 1 ? numbers[0] : Value(numbers);
}

Tensor unpack_nibbles(std::string_view packed, const Shape& shape, bool is_signed) {
  const Tensor levels(is_signed ? DType::int8 : DType::uint8, shape);
  for (std::int64_t k = 0; k < levels.size(); ++k) {
    const int nibble = (static_cast<unsigned char>(packed[k / 2]) >> (4 * (k % 2))) & 15;
    levels.data()[k] = static_cast<std::byte>(is_signed ? (nibble ^ 8) - 8 : nibble);
  }
  return levels;
}

/// Writes the layers of a subgraph, numbering them as they come.
class Writer {
 public:
  explicit Writer(xml_node original) {
    xml_node net = document_.append_child("net");
    net.append_attribute("name") = "piece";
    net.append_attribute("version") = original.attribute("version").value();
    layers_ = net.append_child("layers");
    edges_ = net.append_child("edges");
  }

  /// A Parameter or a Const.
  void add_source(int value_id, const char* type, const Tensor& tensor) {
    xml_node layer = add_layer(type);
    xml_node data = layer.append_child("data");
    data.append_attribute("element_type") = type_names[static_cast<std::size_t>(tensor.dtype())];
    data.append_attribute("shape") = join(tensor.shape(), ",");
    if (std::string_view(type) == "Const") {
      weights_.append((64 - (weights_.size() % 64)) % 64, '\0');
      data.append_attribute("offset") = weights_.size();
      data.append_attribute("size") = tensor.byte_size();
      weights_ += tensor.to({}).contiguous().bytes();
    }
    xml_node port = layer.append_child("output").append_child("port");
    port.append_attribute("id") = 0;
    port.append_attribute("precision") = precision_names[static_cast<std::size_t>(tensor.dtype())];
    for (const std::int64_t size : tensor.shape()) port.append_child("dim").text() = size;
    sources_[value_id] = {count_ - 1, 0};
  }

  void add_node(const Node& node, xml_node original) {
    xml_node layer = layers_.append_copy(original);
    layer.attribute("id") = count_++;
    layer.remove_child("rt_info");
    std::size_t k = 0;
    for (const xml_node port : layer.child("input").children("port"))
      connect(node.inputs[k++], port.attribute("id").as_int());
    k = 0;
    for (const xml_node port : layer.child("output").children("port"))
      sources_[node.outputs[k++]] = {count_ - 1, port.attribute("id").as_int()};
  }

  void add_result(int value_id) {
    add_layer("Result").append_child("input").append_child("port").append_attribute("id") = 0;
    connect(value_id, 0);
  }

  bool has(int value_id) const { return sources_.contains(value_id); }

  std::shared_ptr<const Model> done() {
    std::ostringstream xml;
    document_.save(xml);
    return std::make_shared<Model>(own(xml.str()), own(std::move(weights_)), "");
  }

 private:
  xml_node add_layer(const char* type) {
    xml_node layer = layers_.append_child("layer");
    layer.append_attribute("id") = count_;
    layer.append_attribute("name") = text("{}_{}", type, count_);
    ++count_;
    layer.append_attribute("type") = type;
    layer.append_attribute("version") = "opset1";
    return layer;
  }

  /// To a port of the last layer.
  void connect(int value_id, int port) {
    if (!has(value_id)) throw Unavailable("a subgraph reads a value that cannot be written");
    xml_node edge = edges_.append_child("edge");
    edge.append_attribute("from-layer") = sources_[value_id].first;
    edge.append_attribute("from-port") = sources_[value_id].second;
    edge.append_attribute("to-layer") = count_ - 1;
    edge.append_attribute("to-port") = port;
  }

  pugi::xml_document document_;
  xml_node layers_, edges_;
  std::string weights_;
  std::map<int, std::pair<int, int>> sources_;  ///< The layer and port of each value.
  int count_ = 0;
};

}  // namespace

Model::Model(Bytes xml, Bytes weights, std::filesystem::path path)
    : xml_(std::move(xml)), weights_(std::move(weights)), path_(std::move(path)) {
  reading(path_, [&] {
    if (const auto parsed = document_.load_buffer(xml_.view.data(), xml_.view.size()); !parsed) {
      throw UsageError(text("it is not whole XML ({} at byte {})", parsed.description(), parsed.offset));
    }
    read_layers();
    if (flatten(graph_.outputs).empty()) throw UsageError("it is not an OpenVINO model, as it has no Result layer");
    sort_nodes(graph_, layers_);
  });
}

std::shared_ptr<const Model> Model::read(const std::filesystem::path& path) {
  const std::filesystem::path weights = std::filesystem::path(path).replace_extension(".bin");
  std::error_code missing;
  const bool has_weights = std::filesystem::file_size(weights, missing) > 0 && !missing;
  return std::make_shared<Model>(map_file(path), has_weights ? map_file(weights) : Bytes(), path);
}

void Model::read_constant(int value_id, xml_node layer) {
  ValueInfo& constant = graph_.values[value_id];

  constant.is_opaque = !constant.dtype || !constant.shape;
  if (constant.is_opaque) precision_ = DType::int8;  // Weights of four bits, or fewer.
  const std::string_view rest = weights_.view.substr(
      std::min<std::size_t>(layer.child("data").attribute("offset").as_ullong(), weights_.view.size()));
  const std::string_view type = layer.child("data").attribute("element_type").value();
  // The file's form stays opaque. A single node runs on the same levels in bytes.
  if ((type == "i4" || type == "u4") && constant.shape && element_count(*constant.shape) <= 2 * std::ssize(rest))
    constant.constant = unpack_nibbles(rest, *constant.shape, type == "i4");
  if (constant.is_opaque) return;
  const Tensor tensor(*constant.dtype, *constant.shape, {}, rest.data(), weights_.owner);
  if (tensor.byte_size() > rest.size())
    throw UsageError(
        text("the weights of \"{}\" are not in its .bin file, which is missing or truncated", constant.name));
  constant.constant = tensor;
  if (item_size(tensor.dtype()) == 1 && tensor.dtype() != DType::boolean && tensor.rank() > 1 && tensor.size() >= 64)
    precision_ = DType::int8;
  if (item_size(tensor.dtype()) == 2 && !is_exact(tensor.dtype()) && !precision_) precision_ = tensor.dtype();
}

void Model::read_layers() {
  const xml_node net = document_.child("net");
  using PortId = std::pair<std::string_view, std::string_view>;
  const auto get_port_id = [](xml_node edge, const char* layer, const char* port) {
    return PortId{edge.attribute(layer).value(), edge.attribute(port).value()};
  };
  std::map<PortId, int> value_ids;
  for (const xml_node layer : net.child("layers").children("layer")) {
    for (const xml_node port : layer.child("output").children("port")) {
      if (!value_ids.emplace(PortId{layer.attribute("id").value(), port.attribute("id").value()}, graph_.values.size())
               .second)
        throw UsageError("two ports have one number");
      ValueInfo& info = graph_.values.emplace_back(first_name(port, layer));
      if (const Shape shape = shape_of(port); is_static(shape)) info.shape = shape;
      info.dtype = dtype_of(port);
      ports_.push_back(port);
    }
  }
  std::map<PortId, PortId> feeds;
  for (const xml_node edge : net.child("edges").children("edge"))
    feeds[get_port_id(edge, "to-layer", "to-port")] = get_port_id(edge, "from-layer", "from-port");

  Value::Entries outputs;
  for (const xml_node layer : net.child("layers").children("layer")) {
    Node node{layer.attribute("type").value(), layer.attribute("name").value()};
    const std::string_view id = layer.attribute("id").value();
    for (const xml_node port : layer.child("input").children("port")) {
      const auto source = value_ids.find(feeds[{id, port.attribute("id").value()}]);
      if (source == value_ids.end()) throw UsageError(text("no edge leads to an input of \"{}\"", node.name));
      node.inputs.push_back(source->second);
    }
    for (const xml_node port : layer.child("output").children("port"))
      node.outputs.push_back(value_ids[{id, port.attribute("id").value()}]);
    if ((node.op == "Result" ? node.inputs : node.outputs).empty())
      throw UsageError(text("its layer \"{}\" has no port", node.name));

    if (node.op == "Const") {
      read_constant(node.outputs[0], layer);
    } else if (node.op == "Result") {
      outputs.emplace_back(graph_.values[node.inputs[0]].name, node.inputs[0]);
    } else if (node.op == "Parameter") {
      const ValueInfo& info = graph_.values[graph_.inputs.emplace_back(node.outputs[0])];

      InputSpec& spec = inputs_.emplace_back(info.name, info.dtype);
      if (std::string_view(layer.child("data").attribute("shape").value()) != "...") spec.axes.emplace();
      for (const std::int64_t size : spec.axes ? shape_of(ports_[node.outputs[0]]) : Shape())
        spec.axes->push_back({size});
      if (spec.axes) read_axis_bounds(layer.child("data").attribute("shape").value(), *spec.axes);
    } else {
      Value::Entries attributes;
      for (const pugi::xml_attribute attribute : layer.child("data").attributes())
        attributes.emplace_back(attribute.name(), attribute_value(attribute.value()));
      node.attributes = Value::map(std::move(attributes));
      if (node.op == "FakeQuantize") precision_ = DType::int8;
      graph_.nodes.push_back(std::move(node));
      layers_.push_back(layer);
    }
  }
  graph_.outputs = Value::map(std::move(outputs));
}

std::shared_ptr<const Model> Model::cut(const Subgraph& subgraph, const Inputs& example) const {
  Writer writer(document_.child("net"));
  for (std::size_t k = 0; k < subgraph.inputs.size(); ++k)
    writer.add_source(subgraph.inputs[k], "Parameter", example[k]);
  for (const int node : subgraph.nodes) {
    for (const int value_id : graph_.nodes[node].inputs) {
      const Tensor* value = subgraph.constants.contains(value_id) ? &subgraph.constants.at(value_id)
                                                                  : graph_.values[value_id].constant.get_if<Tensor>();
      if (value != nullptr && !writer.has(value_id)) writer.add_source(value_id, "Const", *value);
    }
    writer.add_node(graph_.nodes[node], layers_[node]);
  }
  for (const int value_id : subgraph.outputs) writer.add_result(value_id);
  return writer.done();
}

}  // namespace twinrun::ir
