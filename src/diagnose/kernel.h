#pragma once

#include "diagnose/locate.h"
#include "trials/shapes.h"

namespace twinrun {

/// Why a kernel whose code cannot be read fails, as far as other inputs tell.
struct KernelDiagnosis {
  std::string why;
  Trial smallest;  ///< The failing trial, cut down to the smallest shapes and the plainest layout that still fail.
};

/// `create_baseline` runs the reference, and returns null if that rejects a trial.
KernelDiagnosis diagnose_kernel(const Failure& failure, const std::vector<DynamicAxis>& axes,
                                const std::function<std::shared_ptr<Baseline>(const Trial&)>& create_baseline);

}  // namespace twinrun
