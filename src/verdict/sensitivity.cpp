#include "verdict/sensitivity.h"

#include <cmath>

#include "tensor/elementwise.h"
#include "verdict/scale_kernel.h"
#include "verdict/value_comparison.h"

namespace twinrun {

double measure_sensitivity(Baseline& baseline, const TrialComparison& comparison, const TrialComparison::Output& output,
                           TolerancePolicy policy) {
  const Tensor actual = *as_tensor(comparison.results[output.actual_result].value);
  const DType dtype = actual.dtype() == DType::float64 ? DType::float64 : DType::float32;
  policy.allows_waivers = false;
  double passing = 1e-5;
  double failing = 1;
  while (failing > 1.1 * passing) {
    const double gain = std::sqrt(passing * failing);
    const Tensor scaled = map_elements(ScaleKernel{1 + gain}, dtype, actual.shape(), actual.device(), actual);
    const bool fails = compare_values(baseline, {output.name, "", output.result, output.actual_result, scaled}, policy)
                           .mismatch.has_value();
    (fails ? failing : passing) = gain;
  }
  return failing;
}

}  // namespace twinrun
