#pragma once

#include <filesystem>

#include "base/files.h"
#include "twinrun/runner.h"

namespace twinrun::onnx {

/// An ONNX model, with its weights left in place.
class Model {
 public:
  /// The deepest nesting of If, Loop and Scan that is read.
  static constexpr int max_depth = 32;

  /// Throws UsageError if the bytes are not an ONNX model. `path` is the file that they came from, and `directory` is
  /// where their external data is. Either may be empty.
  Model(Bytes bytes, std::filesystem::path path, std::filesystem::path directory);
  explicit Model(const std::filesystem::path& path)
      : Model(map_file(path), path, std::filesystem::absolute(path).parent_path()) {}

  const Bytes& bytes() const { return bytes_; }
  const std::filesystem::path& path() const { return path_; }
  const std::filesystem::path& directory() const { return directory_; }
  /// The files that hold its weights, by their paths relative to directory().
  const std::map<std::string, Bytes>& external_data() const { return external_data_; }

  /// Constant nodes appear as constants. A node's inputs include what its subgraphs read from outside.
  const Graph& graph() const { return graph_; }
  const std::vector<InputSpec>& inputs() const { return inputs_; }
  /// The declared inputs that have an initializer as their default. They are constants unless with_inputs() names them.
  const std::map<std::string, Tensor>& input_defaults() const { return input_defaults_; }
  /// A copy in which the inputs with a default that `names` lists are fed like any other.
  std::shared_ptr<const Model> with_inputs(const std::vector<std::string>& names) const;
  /// int8 if it is quantized; else the narrower of float16 and bfloat16, if it holds or casts to either.
  std::optional<DType> precision() const { return precision_; }

  using Aliases = std::map<std::string, std::string, std::less<>>;
  /// A subgraph as a model file, without the original's metadata. Its inputs are typed like `example`. With `aliases`
  /// for its values, which no node with a body can take, its nodes have no names either.
  std::string write(const Subgraph& subgraph, const Value::List& example, bool with_shapes,
                    const Aliases& aliases = {}) const;
  /// Whether a node holds a subgraph, or may call a function.
  bool has_body(int node) const;

 private:
  friend class ModelReader;

  Bytes bytes_;
  std::filesystem::path path_, directory_;
  std::map<std::string, Bytes> external_data_;
  Graph graph_;
  std::vector<InputSpec> inputs_;
  std::vector<std::pair<InputSpec, int>> declared_inputs_;  ///< With their values' ids, and with those of defaults.
  std::map<std::string, Tensor> input_defaults_;
  std::optional<DType> precision_;
  std::int64_t ir_version_ = 0;
  std::string opsets_, functions_;          ///< Fields of the ModelProto.
  std::vector<std::string_view> nodes_;     ///< The NodeProto of each node.
  std::map<int, std::string_view> opaque_;  ///< The GraphProto field of each constant that has no Tensor.
  std::map<int, Bytes> opaque_data_;        ///< The external data of those.
};

}  // namespace twinrun::onnx
