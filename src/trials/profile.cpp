#include "trials/profile.h"

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "tensor/elements.h"
#include "tensor/elementwise.h"
#include "tolerance/error_bound.h"
#include "trials/input_roles.h"
#include "trials/partitions.h"
#include "trials/profile_kernel.h"

namespace twinrun {
namespace {

using Role = InputProfile::Role;
using Kernel = ProfileKernel;

Totals summarize_values(const Tensor& tensor) {
  if (tensor.size() == 0) return {};
  // Huge negative floats are a mask's only if nothing else comes near them.
  const Totals totals = reduce_elements(Kernel{is_exact(tensor.dtype()) ? -HUGE_VAL : -1e4}, tensor);
  const bool is_mask = std::max(totals.maxima[Kernel::positive], totals.maxima[Kernel::negative]) <= 100;
  return is_mask || totals.maxima[Kernel::sentinel] == 0 ? totals : reduce_elements(Kernel{-HUGE_VAL}, tensor);
}

/// A multiple of a power of two near `scale` / 1000. The order of a parallel sum then cannot change generated inputs.
double round_statistic(double value, double scale) {
  if (!std::isnormal(scale)) return value;
  const double unit = std::ldexp(1.0, std::ilogb(scale) - 10);
  return std::round(value / unit) * unit;
}

void read_statistics(InputProfile& input, DType dtype, const Totals& totals) {
  const auto& sums = totals.sums;
  const auto& maxima = totals.maxima;
  input.largest = std::max({maxima[Kernel::positive], maxima[Kernel::negative], maxima[Kernel::sentinel]});
  input.has_mask =
      sums[Kernel::nans] + sums[Kernel::plus_infinities] + sums[Kernel::minus_infinities] + maxima[Kernel::sentinel] >
      0;
  const double count = sums[Kernel::count];
  if (count == 0) return;
  double nearest_zero = sums[Kernel::zeros] > 0 ? 0 : 1 / maxima[Kernel::reciprocal];
  nearest_zero = to_doubles(from_doubles(real_part(dtype), {}, {&nearest_zero, 1}))[0];
  input.low =
      maxima[Kernel::negative] > 0 ? -maxima[Kernel::negative] : std::min(nearest_zero, maxima[Kernel::positive]);
  input.high = maxima[Kernel::positive] > 0 ? maxima[Kernel::positive] : std::max(-nearest_zero, input.low);
  input.mean = input.low;
  if (input.low == input.high) return;
  const double mean = sums[Kernel::sum] / count;
  const double deviation = std::sqrt(std::max(0.0, (sums[Kernel::squares] / count) - (mean * mean)));
  input.deviation =
      round_statistic(deviation, input.high - input.low > 1000 * deviation ? deviation : input.high - input.low);
  input.mean = round_statistic(mean, input.deviation);
}

void read_mask(InputProfile& input, DType dtype, const Totals& totals, double first) {
  const double count = totals.sums[Kernel::count];
  const bool has_infinity = totals.sums[Kernel::minus_infinities] > 0;
  const bool has_sentinel = has_infinity || totals.maxima[Kernel::sentinel] > 0;
  const bool is_binary = totals.sums[Kernel::zeros] + totals.sums[Kernel::ones] == count;
  if (has_sentinel && count > 0 && totals.sums[Kernel::zeros] == count) {
    input.role = Role::mask;
    input.kept = 0;
    input.left_out = has_infinity ? -HUGE_VAL : -totals.maxima[Kernel::sentinel];
  } else if (dtype == DType::boolean || (is_binary && count > 1 && !is_complex(dtype) && !has_sentinel)) {
    const bool is_mixed = input.low != input.high;
    input.might_be_mask = !is_mixed;
    if (is_mixed || dtype == DType::boolean || (is_exact(dtype) && input.low == 1)) input.role = Role::mask;
    // In a padding mask, true means left out. Whichever value the first element has is the one that keeps.
    if (input.role == Role::mask && count > 0 && first == 0) std::swap(input.kept, input.left_out);
  }
}

}  // namespace

double InputProfile::scale() const {
  const double size = std::hypot(mean, deviation);
  return size > 0 ? size : 1;
}

Profile create_profile(const std::vector<InputSpec>& specs, const std::vector<SampleLoader>& samples,
                       const Graph* graph, const std::map<std::string, Range>& ranges) {
  const Inputs example = samples.empty() ? Inputs{} : samples[0]();
  std::vector<Totals> totals(specs.size());
  for (const SampleLoader& load_sample : samples) {
    const Inputs sample = load_sample();
    if (sample.size() != specs.size()) throw UsageError("every sample must have the same inputs");
    for (std::size_t k = 0; k < specs.size(); ++k) {
      add_totals(totals[k], summarize_values(sample[k]));
      release_pages(sample[k].data(), sample[k].byte_size());
    }
  }
  Profile profile;
  for (std::size_t k = 0; k < specs.size(); ++k) {
    const DType dtype = example.empty() ? specs[k].dtype.value_or(DType::float32) : example[k].dtype();
    InputProfile& input = profile.emplace_back(specs[k].name, is_exact(dtype) ? Role::integer : Role::feature);
    read_statistics(input, dtype, totals[k]);
    read_mask(input, dtype, totals[k],
              example.empty() || example[k].size() == 0 ? 1 : element_at(example[k].as_real(), 0));
    if (ranges.contains(input.name)) input.range = ranges.at(input.name);
  }
  read_input_roles(profile, graph, example);
  find_partitions(profile, example);
  return profile;
}

}  // namespace twinrun
