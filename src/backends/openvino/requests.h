#pragma once

#include "runtime/service.h"

namespace twinrun {

struct OpenVinoOpenRequest {
  static constexpr const char* method = "open";
  using Reply = Value;
  std::string device;
  std::string precision_hint;
  std::optional<std::string> path = {};
  std::optional<Tensor> bytes = {}, weights = {};  ///< The model, where it has no path.
  TWINRUN_FIELDS(device, precision_hint, path, bytes, weights)
};

struct OpenVinoRunRequest {
  static constexpr const char* method = "run";
  using Reply = Value::List;
  Value::Entries inputs;
  bool resets;  ///< Whether the model's variables start from their initial values.
  TWINRUN_FIELDS(inputs, resets)
};

}  // namespace twinrun
