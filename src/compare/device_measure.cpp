#include "compare/device_measure.h"

#include <array>

#include "compare/measure_kernel.h"
#include "compare/statistics.h"
#include "tensor/iteration.h"

namespace twinrun {

Statistics measure_on_device(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  static_assert(BlockStatistics::worst_count == Statistics::kept);
  const std::array operands{actual, expected};
  const IterationPlan plan = plan_iteration(operands, get_memory_order(expected), true);
  const DeviceTolerance device_tolerance{tolerance.rtol, tolerance.atol, tolerance.equal_nan};
  Statistics statistics;
  const auto add_block = [&](const void* result) {
    const auto& block = *static_cast<const BlockStatistics*>(result);
    add_pair_totals(statistics, block.totals);
    if (block.totals.mismatches == 0) return;
    for (const auto& [index, actual_value, expected_value, absolute, relative] : block.worst) {
      if (index >= 0 && could_keep(statistics, absolute, relative))
        offer(statistics, {index, actual_value, expected_value, absolute, relative});
    }
  };
  cuda::run_reduction(plan.make_launch(expected.device(), {"compare/measure.cuh"}, "measure_elements"),
                      {&plan.space, &device_tolerance}, sizeof(BlockStatistics), add_block);
  return statistics;
}

}  // namespace twinrun
