#pragma once

#include "formats/ir_model.h"
#include "formats/onnx_model.h"
#include "runtime/origin.h"

namespace twinrun {

using OnnxModelPtr = std::shared_ptr<const onnx::Model>;
using IrModelPtr = std::shared_ptr<const ir::Model>;

/// A model in the file format of a native runtime. One of `onnx` and `ir` is set.
struct ModelArtifact {
  OnnxModelPtr onnx = {};
  IrModelPtr ir = {};
  Origin origin = {};
};

struct ExecutionConfig {
  bool optimizes = true;
  /// Runs the same model without an optimizer. It lends its nodes to a runtime that cannot run them one by one.
  ExecutablePtr unoptimized = nullptr;
};

/// A native runtime of one environment. Both methods throw Unavailable if it, or its device, is missing.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const Description& description() = 0;

  /// The error says why the runtime rejects the model.
  Result<ExecutablePtr> load_model(ModelArtifact artifact, ExecutionConfig config = {}) {
    try {
      return create_executable(std::move(artifact), std::move(config));
    } catch (const ModelError& error) {
      return std::unexpected(error);
    }
  }

 protected:
  /// Throws ModelError.
  virtual ExecutablePtr create_executable(ModelArtifact artifact, ExecutionConfig config) = 0;
};

}  // namespace twinrun
