#pragma once

#include "backends/python/registry.h"
#include "backends/python/requests.h"
#include "runtime/targets.h"
#include "twinrun/language_model.h"

namespace twinrun {

/// A model's example inputs, with their names and the axes that its owner declared dynamic.
struct Example {
  std::vector<InputSpec> specs;
  Inputs inputs;
  bool infers_axes = false;                          ///< Its owner declared all axes dynamic that can be.
  std::optional<LanguageModel> language_model = {};  ///< If set, `inputs` show only the form of a generation trial.
};

/// The example that a Python host was given, or else that of the first model it opened which has one.
std::optional<Example> example_in(Service& host);

/// A model held by the Python host, `twinrun._host`, in this process or in a worker.
class PythonModel {
 public:
  /// Throws UsageError if the host cannot load it.
  PythonModel(BackendRegistry registry, OpenModelRequest request);

  /// The model's bytes, if it is an ONNX model.
  OnnxModelPtr onnx() const;
  ExecutablePtr runner() const;
  /// Whose targets can convert it, such as "torch".
  const std::string& framework() const { return description_.framework; }
  /// Converts a copy, with the model's own example unless `example` is given. Throws ModelError with the framework's
  /// message if the conversion raises, and Unavailable if it is not installed.
  ExecutablePtr convert(const Target& target, const std::optional<Inputs>& example) const;

 private:
  BackendRegistry registry_;
  std::shared_ptr<Handle> handle_;
  PythonDescription description_;
};

}  // namespace twinrun
