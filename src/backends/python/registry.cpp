#include "backends/python/registry.h"

#include "backends/static_runtime/runner.h"
#include "runtime/worker.h"

namespace twinrun {

BackendRegistry::BackendRegistry(const Environment& environment, ServicePtr in_process, double limit,
                                 const std::string& on_device, std::optional<DType> precision)
    : host(in_process ? std::move(in_process) : python_worker(environment)),
      onnxruntime(std::make_shared<OnnxRuntime>(environment, limit)),
      openvino(std::make_shared<OpenVino>(environment, limit, on_device, precision)),
      libtorch(libtorch_worker(environment)),
      timeout(limit),
      device(on_device) {}

ServicePtr python_worker(const Environment& environment) {
  // The working directory goes last, so that a file in it cannot stand in for a package.
  const std::string code = "import sys; sys.path.sort(key=''.__eq__); import twinrun._host as host; host.serve()";
  return make_worker({environment.python, "-c", code}, environment.poll);
}

}  // namespace twinrun
