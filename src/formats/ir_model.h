#pragma once

#include <pugixml.hpp>

#include "base/files.h"
#include "twinrun/runner.h"

namespace twinrun::ir {

/// An OpenVINO model: layers in XML, and their weights in a file beside it.
class Model {
 public:
  /// Throws UsageError if they are not such a model. `path` is the XML file, or empty.
  Model(Bytes xml, Bytes weights, std::filesystem::path path);
  static std::shared_ptr<const Model> read(const std::filesystem::path& path);

  const Bytes& xml() const { return xml_; }
  const Bytes& weights() const { return weights_; }
  const std::filesystem::path& path() const { return path_; }
  const Graph& graph() const { return graph_; }
  const std::vector<InputSpec>& inputs() const { return inputs_; }
  /// int8 if it is quantized, and float16 or bfloat16 if its weights were compressed to that.
  std::optional<DType> precision() const { return precision_; }

  /// A subgraph as a model of its own, whose inputs have the types and shapes of `example`.
  std::shared_ptr<const Model> cut(const Subgraph& subgraph, const Inputs& example) const;

 private:
  void read_layers();
  void read_constant(int value_id, pugi::xml_node layer);

  Bytes xml_, weights_;
  std::filesystem::path path_;
  pugi::xml_document document_;
  Graph graph_;
  std::vector<InputSpec> inputs_;
  std::optional<DType> precision_;
  std::vector<pugi::xml_node> layers_;  ///< Of each node.
  std::vector<pugi::xml_node> ports_;   ///< The output port of each value.
};

}  // namespace twinrun::ir
