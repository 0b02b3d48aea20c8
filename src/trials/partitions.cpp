#include "trials/partitions.h"

#include <algorithm>
#include <numeric>

namespace twinrun {

void find_partitions(Profile& profile, const Inputs& example) {
  // Fewer rows would too often be a sum by chance.
  constexpr std::int64_t min_row_count = 8, max_group_count = 4096;
  for (std::size_t k = 0; k < example.size(); ++k) {
    InputProfile& input = profile[k];
    if (!is_exact(example[k].dtype()) || input.role == InputProfile::Role::mask || input.table_size > 0 ||
        input.range || input.low < 0 || example[k].rank() != 1 || example[k].size() < 2 ||
        example[k].size() > max_group_count)
      continue;
    const std::vector<double> values = to_doubles(example[k]);
    for (std::size_t other = 0; other < example.size() && !input.partition; ++other) {
      const std::int64_t row_count = example[other].rank() > 0 ? example[other].shape()[0] : 0;
      if (row_count < min_row_count || row_count == example[k].size()) continue;
      const bool is_cumulative = std::ranges::is_sorted(values) && values.back() == static_cast<double>(row_count);
      if (!is_cumulative && std::reduce(values.begin(), values.end()) != static_cast<double>(row_count)) continue;
      input.partition = {other, is_cumulative, is_cumulative && values[0] == 0};
      input.role = InputProfile::Role::fixed;
    }
  }
}

Tensor generate_partition(const InputProfile::Partition& partition, const Tensor& example, std::int64_t value_count,
                          std::int64_t row_count,
                          const std::function<bool(std::int64_t group, std::int64_t group_count)>& is_empty,
                          Random random) {
  const std::int64_t first = partition.starts_at_zero ? 1 : 0;
  std::vector<double> values(value_count);
  std::vector<std::int64_t> filled;
  for (std::int64_t k = first; k < value_count; ++k) {
    if (!is_empty(k - first, value_count - first)) filled.push_back(k);
  }
  if (filled.empty() && value_count > first) filled.push_back(first);
  // Each group gets a row first, so that only those which are meant to be are empty.
  for (std::int64_t row = 0; row < row_count && !filled.empty(); ++row)
    values[filled[row < std::ssize(filled) ? row
                                           : std::min(random.bits() % filled.size(), random.bits() % filled.size())]] +=
        1;
  if (partition.is_cumulative) std::partial_sum(values.begin(), values.end(), values.begin());
  return from_doubles(example.dtype(), {value_count}, values).to(example.device());
}

}  // namespace twinrun
