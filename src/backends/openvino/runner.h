#pragma once

#include "backends/onnxruntime/runner.h"

namespace twinrun {

/// A worker that hosts the OpenVINO of one environment, on one device.
class OpenVino : public Backend, public std::enable_shared_from_this<OpenVino> {
 public:
  /// It computes in float32, unless `precision` is float16 or bfloat16. An empty device is the CPU.
  OpenVino(const Environment& environment, double timeout, std::string device, std::optional<DType> precision);

  const Description& description() override;
  /// What the device computes in when it is given no hint, if that is less than float32.
  std::optional<DType> get_default_precision() {
    description();
    return default_precision_;
  }

 protected:
  ExecutablePtr create_executable(ModelArtifact artifact, ExecutionConfig config) override;

 private:
  friend class OpenVinoRunner;

  ServicePtr service_;
  std::string python_, device_;
  double timeout_;
  std::optional<DType> precision_, default_precision_;
  std::optional<Description> description_;
};

}  // namespace twinrun
