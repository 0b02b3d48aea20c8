#pragma once

#include "backends/openvino/runner.h"

namespace twinrun {

/// The runtimes of one environment. Each is started when it is first needed.
struct BackendRegistry {
  /// `in_process` is the Python host in this process, or null for one in a worker.
  BackendRegistry(const Environment& environment, ServicePtr in_process, double limit,
                  const std::string& on_device = {}, std::optional<DType> precision = {});

  Backend& get_backend(bool is_openvino) const { return is_openvino ? static_cast<Backend&>(*openvino) : *onnxruntime; }

  ServicePtr host;
  std::shared_ptr<OnnxRuntime> onnxruntime;
  std::shared_ptr<OpenVino> openvino;
  ServicePtr libtorch;
  double timeout;
  std::string device;  ///< For candidates. Empty for each framework's default.
};

/// The Python host in a worker, on the environment's interpreter.
ServicePtr python_worker(const Environment& environment);

}  // namespace twinrun
