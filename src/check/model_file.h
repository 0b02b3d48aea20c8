#pragma once

#include "backends/python/runner.h"
#include "check/request.h"

namespace twinrun {

/// A model that has been read, in the one form of these that it has.
struct LoadedModel {
  std::string name;
  OnnxModelPtr onnx = {};
  IrModelPtr ir = {};
  std::optional<PythonModel> python = {};

  /// Whose targets can convert it.
  std::string framework() const;
  /// Whether a native runtime runs it, out of Python's reach.
  bool is_native() const { return onnx || ir; }
  /// Throws UsageError if its runtime cannot load it, and Unavailable if that is missing.
  ExecutablePtr open(const BackendRegistry& registry, bool optimize) const;
  /// The bytes that make up a native model.
  Value contents() const;
};

/// Whether it names a file that a native runtime runs.
bool is_native_file(const Source& source);

/// Whether it is `hf:ID`, or a directory that transformers has saved a model in.
bool is_pretrained_model(const Source& source);

/// `settings` go to the Python host's `open`. Throws UsageError, or Unavailable if the model's framework is missing.
LoadedModel read_model(const Source& source, const BackendRegistry& registry, OpenModelRequest settings);

}  // namespace twinrun
