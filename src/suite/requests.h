#pragma once

#include "runtime/service.h"

namespace twinrun {

struct CellRequest {
  static constexpr const char* method = "check";
  using Reply = Value;
  Value task;
  std::string progress;  ///< The directory of the finished cells.
  TWINRUN_FIELDS(task, progress)
};

struct SubmitRequest {
  static constexpr const char* method = "submit";
  using Reply = Value;
  std::string address;
  Value::List tasks;
  std::string progress;
  TWINRUN_FIELDS(address, tasks, progress)
};

struct ClusterReply {
  std::optional<std::string> result;  ///< As JSON. Empty if no task has ended.
  std::size_t number;
  int worker_count;
  TWINRUN_FIELDS(result, number, worker_count)
};

struct NextResultRequest {
  static constexpr const char* method = "next_result";
  using Reply = ClusterReply;
  double timeout;
  TWINRUN_FIELDS(timeout)
};

}  // namespace twinrun
