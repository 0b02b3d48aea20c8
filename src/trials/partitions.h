#pragma once

#include "base/random.h"
#include "trials/profile.h"

namespace twinrun {

/// Marks each input that holds group sizes or offsets. Only a valid partition is then generated for it.
void find_partitions(Profile& profile, const Inputs& example);

/// Random groups over `row_count` rows, in the form of `example`. It has `value_count` elements.
Tensor generate_partition(const InputProfile::Partition& partition, const Tensor& example, std::int64_t value_count,
                          std::int64_t row_count,
                          const std::function<bool(std::int64_t group, std::int64_t group_count)>& is_empty,
                          Random random);

}  // namespace twinrun
