#pragma once

#include "tensor/codec_kernel.h"
#include "tensor/iteration_kernel.h"

namespace twinrun {

/// Combines the values of a block's threads in a fixed order, with combine(accumulated, other), which must be
/// commutative. Every thread must call it, and every thread gets the result.
template <class T, class Combine>
__forceinline__ T reduce_block(T value, Combine combine) {
  constexpr int warp_size = 32, warp_count = threads_per_block / warp_size;
  struct Words {
    unsigned values[sizeof(T) / 4];
  };
  __shared__ Words warp_results[warp_count];
  const auto combine_lanes = [&](int lane_count) {
#pragma unroll 1
    for (int distance = lane_count / 2; distance > 0; distance /= 2) {
      auto other = cast_bits<Words>(value);
#pragma unroll
      for (unsigned& word : other.values) word = __shfl_xor_sync(~0U, word, distance);
      combine(value, cast_bits<T>(other));
    }
  };
  combine_lanes(warp_size);
  __syncthreads();  // The previous call's results have been read.
  if (threadIdx.x % warp_size == 0) warp_results[threadIdx.x / warp_size] = cast_bits<Words>(value);
  __syncthreads();
  value = cast_bits<T>(warp_results[threadIdx.x % warp_count]);
  combine_lanes(warp_count);
  return value;
}

/// Writes thread 0's `result` to the start of this block's entry of `block_results`. Every thread must call it. The
/// entry is in host memory, where each store is a bus transaction, so adjacent threads store adjacent words.
template <class Result, class T>
__forceinline__ void write_block_result(Result* block_results, const T& result) {
  struct Words {
    unsigned long long values[sizeof(T) / 8];
  };
  __shared__ Words staged;
  if (threadIdx.x == 0) staged = cast_bits<Words>(result);
  __syncthreads();
  if (threadIdx.x < sizeof(T) / 8)
    reinterpret_cast<unsigned long long*>(block_results + blockIdx.x)[threadIdx.x] = staged.values[threadIdx.x];
}

}  // namespace twinrun
