#pragma once

#include "tensor/kernel.h"

namespace twinrun {

inline constexpr int threads_per_block = 256;

/// A loop nest over the elements of several tensors of one shape, as the host passes it to a CUDA kernel.
struct IterationSpace {
  static constexpr int max_rank = 40, max_operand_count = 8;

  struct Axis {
    Index size;
    Index strides[max_operand_count];  ///< In bytes, for each operand.
  };

  Index element_count;
  int rank;
  char* data[max_operand_count];
  Axis axes[max_rank];  ///< Innermost first.
};

}  // namespace twinrun
