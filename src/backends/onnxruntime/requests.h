#pragma once

#include "runtime/service.h"

namespace twinrun {

/// The reply names the passes that ran, if `lists_passes` is set.
struct OrtOpenRequest {
  static constexpr const char* method = "open";
  using Reply = std::vector<std::string>;
  std::optional<std::string> path = {};
  std::optional<Tensor> bytes = {};  ///< The model, where it has no path.
  std::string directory = {};        ///< Of its external data.
  bool optimizes = false, lists_passes = false;
  std::vector<std::string> disabled_passes = {};
  TWINRUN_FIELDS(path, bytes, directory, optimizes, lists_passes, disabled_passes)
};

/// Loads several models at once, for later OrtOpenRequests to find.
struct OrtOpenAheadRequest {
  static constexpr const char* method = "open_ahead";
  using Reply = Value;
  std::vector<OrtOpenRequest> sessions;
  TWINRUN_FIELDS(sessions)
};

struct OrtRunRequest {
  static constexpr const char* method = "run";
  using Reply = Value::List;
  Value::Entries inputs;
  std::vector<std::string> outputs;
  TWINRUN_FIELDS(inputs, outputs)
};

struct OrtRunNodeRequest {
  static constexpr const char* method = "run_node";
  using Reply = Value::List;
  OrtOpenRequest session;
  OrtRunRequest run;
  bool is_shared;  ///< Whether the session may serve other nodes with the same bytes.
  TWINRUN_FIELDS(session, run, is_shared)
};

}  // namespace twinrun
