#pragma once

#include "runtime/backend.h"
#include "runtime/environment.h"
#include "runtime/service.h"

namespace twinrun {

/// A subgraph of an ONNX model's interpreter as a model of its own. Null for any other interpreter.
OnnxModelPtr onnx_subgraph(const GraphInterpreter& interpreter, const Subgraph& subgraph, const Inputs& example);

/// A worker that hosts the ONNX Runtime of one environment.
class OnnxRuntime : public Backend, public std::enable_shared_from_this<OnnxRuntime> {
 public:
  OnnxRuntime(const Environment& environment, double timeout);

  const Description& description() override;
  /// Loads two files at once, for load_model() to find. If either fails, load_model() says why.
  void open_ahead(const onnx::Model& plain, const onnx::Model& optimized);

 protected:
  ExecutablePtr create_executable(ModelArtifact artifact, ExecutionConfig config) override;

 private:
  friend class OrtRunner;

  ServicePtr service_;
  std::string python_;
  double timeout_;
  std::optional<Description> description_;
};

}  // namespace twinrun
