#pragma once

#include "backends/static_runtime/requests.h"
#include "twinrun/capabilities.h"

namespace twinrun {

// What the engine asks of `twinrun._host`. Each field is a keyword argument of the Python method of that name.

struct PythonAxis {
  std::int64_t size = -1;
  std::string name;
  std::int64_t minimum = -1, maximum = -1;
  TWINRUN_FIELDS(size, name, minimum, maximum)
};

struct PythonInput {
  std::string name, dtype;
  std::optional<std::vector<PythonAxis>> axes;
  TWINRUN_FIELDS(name, dtype, axes)
};

/// The reply to each request that makes a model. The last four fields are for a model that a native runtime runs.
struct PythonDescription {
  std::string framework, runtime, version, location, precision;
  int weight_bits = 8;
  bool flat_outputs, training, shares_random_state, accepts_strides;
  std::vector<PythonInput> inputs;
  std::vector<std::string> state_names, notes;
  std::string random_state_remedy;
  std::optional<Tensor> onnx;
  std::string directory, path;
  StaticModel static_model;
  TWINRUN_FIELDS(framework, runtime, version, location, precision, weight_bits, flat_outputs, training,
                 shares_random_state, accepts_strides, inputs, state_names, notes, random_state_remedy, onnx, directory,
                 path, static_model)
};

struct PythonCall {
  Inputs inputs;
  Value::List layouts;  ///< For each input, nothing or its strides and offset in elements.
  std::uint64_t seed;
  bool fresh;
  int sample;
  TWINRUN_FIELDS(inputs, layouts, seed, fresh, sample)
};

struct PythonOutcome {
  Value outputs, earlier, state;
  Inputs inputs;
  bool has_changed_state;
  std::string fallback, memory_error;
  TWINRUN_FIELDS(outputs, earlier, state, inputs, has_changed_state, fallback, memory_error)
};

struct PythonLanguageModel {
  std::int64_t vocabulary_size, position_count;
  Shape boundaries;
  std::vector<Shape> prompts;
  TWINRUN_FIELDS(vocabulary_size, position_count, boundaries, prompts)
};

struct PythonExample {
  std::vector<PythonInput> specs;
  Inputs inputs;
  std::vector<Shape> strides;  ///< In elements.
  bool infers_axes;
  std::optional<PythonLanguageModel> language_model;
  TWINRUN_FIELDS(specs, inputs, strides, infers_axes, language_model)
};

struct PythonValueInfo {
  std::string name, dtype;
  std::optional<Shape> shape;
  Value constant;
  TWINRUN_FIELDS(name, dtype, shape, constant)
};

struct PythonNode {
  std::string op, name, call, module, source;
  Value attributes;
  std::vector<int> inputs, outputs;
  TWINRUN_FIELDS(op, name, call, module, source, attributes, inputs, outputs)
};

struct PythonGraph {
  std::vector<PythonValueInfo> values;
  std::vector<PythonNode> nodes;
  std::vector<int> inputs, inputs_after;
  Value outputs;
  std::map<std::string, int> module_values;
  std::vector<double> literals;
  bool can_replay;
  bool calls_opaque_kernel = false;
  TWINRUN_FIELDS(values, nodes, inputs, inputs_after, outputs, module_values, literals, can_replay, calls_opaque_kernel)
};

struct PythonLayerCall {
  std::string op, module, source;
  int parent;
  TWINRUN_FIELDS(op, module, source, parent)
};

struct PythonSavedModel {
  std::map<std::string, Tensor> files;
  std::string loader, python;
  TWINRUN_FIELDS(files, loader, python)
};

void fields(auto& visit, Branch& branch) {
  visit("value", branch.value)("bound", branch.bound)("is_size", branch.is_size)("is_order", branch.is_order);
  visit("source", branch.source)("is_taken", branch.is_taken);
}

// Requests to the host.

struct OpenModelRequest {
  static constexpr const char* method = "open";
  using Reply = PythonDescription;
  bool gradients;
  std::string device;
  Value context = {};
  std::optional<std::string> path = {}, key = {};
  bool may_generate = false;  ///< A causal language model without an example gets generation trials.
  bool trusts_remote_code = false;
  std::vector<std::string> prompts = {};
  TWINRUN_FIELDS(gradients, device, context, path, key, may_generate, trusts_remote_code, prompts)
};

struct ExampleRequest {
  static constexpr const char* method = "example";
  using Reply = std::optional<PythonExample>;
  TWINRUN_FIELDS()
};

struct ExportContextRequest {
  static constexpr const char* method = "export_context";
  using Reply = Value;
  TWINRUN_FIELDS()
};

struct KeepContextRequest {
  static constexpr const char* method = "keep_context";
  using Reply = Value;
  Value context;
  TWINRUN_FIELDS(context)
};

struct FingerprintRequest {
  static constexpr const char* method = "fingerprint";
  using Reply = std::string;
  TWINRUN_FIELDS()
};

struct CheckpointRequest {
  static constexpr const char* method = "checkpoint";
  using Reply = Value;
  std::string path;
  TWINRUN_FIELDS(path)
};

struct PackageRequest {
  static constexpr const char* method = "package";
  using Reply = RuntimeVersion;
  std::string name;
  TWINRUN_FIELDS(name)
};

// Requests about a model. Those with a `parent` make another object from it.

struct RunRequest {
  static constexpr const char* method = "run";
  using Reply = PythonOutcome;
  PythonCall call;
  TWINRUN_FIELDS(call)
};

struct ListBranchesRequest {
  static constexpr const char* method = "list_branches";
  using Reply = std::vector<Branch>;
  PythonCall call;
  TWINRUN_FIELDS(call)
};

struct InvertBranchRequest {
  static constexpr const char* method = "invert_branch";
  using Reply = Value;
  PythonCall call;
  std::string source;
  TWINRUN_FIELDS(call, source)
};

struct ListLiteralsRequest {
  static constexpr const char* method = "list_literals";
  using Reply = std::vector<double>;
  TWINRUN_FIELDS()
};

struct ExampleTensorsRequest {
  static constexpr const char* method = "example_tensors";
  using Reply = Inputs;
  TWINRUN_FIELDS()
};

struct SaveRequest {
  static constexpr const char* method = "save";
  using Reply = std::optional<PythonSavedModel>;
  TWINRUN_FIELDS()
};

struct Float64Request {
  static constexpr const char* method = "create_float64_model";
  using Reply = std::optional<PythonDescription>;
  std::int64_t parent = 0;
  TWINRUN_FIELDS(parent)
};

struct RecordRequest {
  static constexpr const char* method = "record";
  using Reply = std::optional<PythonGraph>;
  PythonCall call;
  bool fine;
  std::int64_t parent = 0;
  TWINRUN_FIELDS(call, fine, parent)
};

struct ConvertRequest {
  static constexpr const char* method = "convert";
  using Reply = PythonDescription;
  std::string target;
  std::optional<Inputs> example;
  std::string device;
  std::int64_t parent = 0;
  TWINRUN_FIELDS(target, example, device, parent)
};

struct LayerCallsRequest {
  static constexpr const char* method = "layer_calls";
  using Reply = std::optional<std::vector<PythonLayerCall>>;
  PythonCall call;
  std::int64_t parent = 0;
  TWINRUN_FIELDS(call, parent)
};

struct LayerRequest {
  static constexpr const char* method = "part";
  using Reply = PythonDescription;
  std::size_t number;
  std::int64_t parent = 0;
  TWINRUN_FIELDS(number, parent)
};

// Requests about a recording.

struct ConstantRequest {
  static constexpr const char* method = "constant";
  using Reply = Value;
  int value_id;
  TWINRUN_FIELDS(value_id)
};

struct ReplayRequest {
  static constexpr const char* method = "replay";
  using Reply = Value::List;
  int node;
  Value::List inputs;
  TWINRUN_FIELDS(node, inputs)
};

struct CutRequest {
  static constexpr const char* method = "cut";
  using Reply = PythonDescription;
  std::vector<int> nodes, inputs, outputs;
  Value::List constants;  ///< Pairs of a value's id and its tensor.
  Inputs example;
  std::int64_t parent = 0;
  TWINRUN_FIELDS(nodes, inputs, outputs, constants, example, parent)
};

}  // namespace twinrun
