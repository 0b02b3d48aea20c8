#pragma once

#include "runtime/service.h"

namespace twinrun {

struct StaticModel {
  std::optional<std::size_t> key = {};  ///< Of a model that the service in this process already holds.
  std::optional<Tensor> module = {};    ///< Otherwise a TorchScript file, and its example arguments.
  Value::List args = {};
  Value kwargs = Value::Map{};
  TWINRUN_FIELDS(key, module, args, kwargs)
};

struct StaticOpenReply {
  std::string version;
  std::int64_t planned_values;
  bool fuses;
  TWINRUN_FIELDS(version, planned_values, fuses)
};

struct StaticOpenRequest {
  static constexpr const char* method = "open";
  using Reply = StaticOpenReply;
  StaticModel model;
  bool enable_out_variant, optimize_memory, manage_output_tensors, enable_tensorexpr_fusion;
  TWINRUN_FIELDS(model, enable_out_variant, optimize_memory, manage_output_tensors, enable_tensorexpr_fusion)
};

struct StaticRunReply {
  Value outputs = {};
  std::vector<Tensor> inputs = {};
  Value earlier = {};
  std::string leak = {};
  TWINRUN_FIELDS(outputs, inputs, earlier, leak)
};

struct StaticRunRequest {
  static constexpr const char* method = "run";
  using Reply = StaticRunReply;
  std::vector<Tensor> inputs;
  std::uint64_t seed;
  bool fresh;
  TWINRUN_FIELDS(inputs, seed, fresh)
};

}  // namespace twinrun
