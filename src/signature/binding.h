#pragma once

#include "twinrun/runner.h"

namespace twinrun {

/// Feeds a model that declares its inputs, such as an ONNX file, from the reference's inputs.
class Binding {
 public:
  /// Takes the inputs as they are declared.
  explicit Binding(std::vector<InputSpec> declared);

  /// Pairs by name where the names agree, and otherwise in order, passing over inputs that the model dropped.
  /// Throws UsageError, naming `model`, if the example does not fit.
  void bind(const std::vector<InputSpec>& given, const Inputs& example, const std::string& model);

  /// What is declared for each of the reference's inputs.
  const std::vector<InputSpec>& specs() const { return specs_; }
  /// The index among the reference's inputs of each declared one.
  const std::vector<std::size_t>& sources() const { return sources_; }
  /// The model's graph, with its inputs at the indices of the reference's.
  Graph bound(Graph graph) const;

  /// The inputs by their declared names and in their declared float types. Throws ModelError if a shape does not fit.
  Value::Entries feed(const Inputs& inputs) const;

 private:
  std::vector<InputSpec> declared_, specs_;
  std::vector<std::size_t> sources_;
};

/// For example "float32[batch, 3]".
std::string describe(const InputSpec& spec);

/// What holds for every model of a native runtime, whose service gave this answer to "about".
Description native_description(std::string runtime, std::string version, std::string location);

}  // namespace twinrun
