#pragma once

#include "compare/measure_kernel.h"
#include "tensor/block_reduce.cuh"
#include "tensor/tile.cuh"

// measure() on a CUDA device. As on the host, a cheap screen takes the pairs that are clearly within the tolerance, and
// the element rule decides the rest.

namespace twinrun {

/// The operand whose offsets are row-major indices.
inline constexpr int index_slot = 2;

template <class Stored>
inline constexpr bool fits_float = sizeof(Stored) <= 2 || (sizeof(Stored) == 4 && !IntegerStorage<Stored>);

/// Adds the pairs of a thread's tile that are clearly within the tolerance to `totals`, and returns a bit for each
/// other pair. A vector that is not loaded holds zeros, which add nothing.
template <class Real, class Actual, class Expected, int Width, int UnrollCount>
__forceinline__ unsigned screen_tile(const Tile<Width, UnrollCount, Actual, Expected>& tile, Real rtol, Real atol,
                                     PairTotals<unsigned>& totals) {
  // Errors in this range can be squared and summed, and integers below its upper end convert exactly.
  constexpr Real min_error = sizeof(Real) == 4 ? 0x1p-55 : 0x1p-500, max_error = 0x1p51;
  Real largest_error = 0, largest_magnitude = 0, squares = 0;
  unsigned undecided = 0;
#pragma unroll
  for (int k = 0; k < Width * UnrollCount; ++k) {
    const auto& vectors = tile.vectors[k / Width];
    const Real expected = decode_element<Real>(vectors.template get_lane<Expected>(k % Width));
    const Real error = fabs(decode_element<Real>(vectors.template get_lane<Actual>(k % Width)) - expected);
    const bool is_exact = sizeof(Real) == 4 || fabs(expected) < max_error ||
                          !(IntegerStorage<typename Actual::Stored> || IntegerStorage<typename Expected::Stored>);
    if (is_exact && error <= fmin(fma(rtol, fabs(expected), atol), max_error)) {
      largest_error = fmax(largest_error, error);
      largest_magnitude = fmax(largest_magnitude, fabs(expected));
      squares = fma(error, error, squares);
    } else {
      undecided |= 1U << k;
    }
  }
  if (largest_error > 0 && largest_error < min_error) return ~0U;
  totals.max_absolute = fmax(totals.max_absolute, double{largest_error});
  totals.max_expected = fmax(totals.max_expected, double{largest_magnitude});
  totals.squared_error += squares;
  return undecided;
}

/// The worst mismatches that one thread has seen.
struct WorstMismatches {
  RankedError absolute[BlockStatistics::worst_count], relative;

  __forceinline__ void add_mismatch(const Distance& distance, Index index) {
    if (const RankedError ranked{distance.get_relative(), index}; ranked.ranks_before(relative)) relative = ranked;
    RankedError inserted{distance.get_absolute(), index};
    if (!inserted.ranks_before(absolute[BlockStatistics::worst_count - 1])) return;
#pragma unroll
    for (RankedError& entry : absolute) {
      if (!inserted.ranks_before(entry)) continue;
      const RankedError displaced = entry;
      entry = inserted;
      inserted = displaced;
    }
  }

  /// Thread k gets the row-major index of the block's BlockStatistics::worst[k]. Every thread must call it.
  __forceinline__ Index select_in_block() {
    Index selected = -1;
#pragma unroll 1
    for (int k = 0; k <= BlockStatistics::worst_count; ++k) {
      const RankedError best = reduce_block(k < BlockStatistics::worst_count ? absolute[0] : relative,
                                            [](RankedError& first, const RankedError& other) {
                                              if (other.ranks_before(first)) first = other;
                                            });
      if (threadIdx.x == k) selected = best.index;
      if (best.index != absolute[0].index) continue;
#pragma unroll
      for (int rank = 1; rank < BlockStatistics::worst_count; ++rank) absolute[rank - 1] = absolute[rank];
      absolute[BlockStatistics::worst_count - 1] = {};
    }
    return selected;
  }
};

template <class Actual, class Expected>
struct Pair {
  Number actual, expected;
  Index row_major_index;

  __forceinline__ Pair(const IterationSpace& space, Index loop_index) {
    Vectors<1, Actual, Expected> elements;
    elements.load(space, loop_index);
    actual = decode_number(elements.template get_lane<Actual>(0));
    expected = decode_number(elements.template get_lane<Expected>(0));
    row_major_index = elements.offsets.values[index_slot];
  }
};

/// The inverse of the index operand's offsets.
__forceinline__ Index get_loop_index(const IterationSpace& space, Index row_major_index) {
  Index loop_index = 0;
#pragma unroll 1
  for (int axis = space.rank - 1; axis >= 0; --axis) {
    const unsigned long long size = space.axes[axis].size, step = space.axes[axis].strides[index_slot];
    if (size > 1) loop_index = (loop_index * size) + (row_major_index / step % size);
  }
  return loop_index;
}

template <int Width, int UnrollCount, class Actual, class Expected>
__global__ void __launch_bounds__(threads_per_block, 3)
    measure_elements(const __grid_constant__ IterationSpace space, const DeviceTolerance tolerance,
                     BlockStatistics* block_results) {
  using TileType = Tile<Width, UnrollCount, Actual, Expected>;
  using ActualStored = typename Actual::Stored;
  using ExpectedStored = typename Expected::Stored;
  static_assert(Width * UnrollCount <= 32, "a thread's pairs are the bits of one word");
  constexpr unsigned all_pairs = ~0U >> (32 - (Width * UnrollCount)), vector_pairs = (1U << Width) - 1;
  const auto zero = [] {
    if constexpr (fits_float<ActualStored> && fits_float<ExpectedStored>) {
      return 0.0F;
    } else {
      return 0.0;
    }
  };
  using Real = decltype(zero());
  const Real rtol = narrow_tolerance<Real>(tolerance.rtol), atol = narrow_tolerance<Real>(tolerance.atol);

  PairTotals<unsigned> totals;
  WorstMismatches worst;
  for (Index start = blockIdx.x * TileType::size; start < space.element_count; start += gridDim.x * TileType::size) {
    const TileType tile(space, start);
    unsigned undecided = all_pairs;
    if constexpr (!ComplexStorage<ActualStored> && !ComplexStorage<ExpectedStored>)
      undecided &= screen_tile(tile, rtol, atol, totals);
#pragma unroll
    for (int k = 0; k < UnrollCount; ++k) {
      if (!tile.is_loaded(space, k)) undecided |= vector_pairs << (k * Width);
    }
    // These pairs are read again, from the cache: indexing the tile at run time would move it out of the registers.
    for (; undecided != 0; undecided &= undecided - 1) {
      const int k = __ffs(undecided) - 1;
      const Index loop_index = tile.get_index(k / Width) + (k % Width);
      if (loop_index >= space.element_count) break;
      const Pair<Actual, Expected> pair(space, loop_index);
      const Distance distance = get_distance(pair.actual, pair.expected);
      if (add_pair(totals, pair.actual, pair.expected, distance, tolerance))
        worst.add_mismatch(distance, pair.row_major_index);
    }
  }

  PairTotals<Index> block_totals;
  add_pair_totals(block_totals, totals);
  block_totals = reduce_block(block_totals, [](auto& whole, const auto& part) { add_pair_totals(whole, part); });
  write_block_result(block_results, block_totals);
  if (block_totals.mismatches == 0) return;
  BlockStatistics::Mismatch mismatch{worst.select_in_block()};
  if (mismatch.index >= 0) {
    const Pair<Actual, Expected> pair(space, get_loop_index(space, mismatch.index));
    const Distance distance = get_distance(pair.actual, pair.expected);
    mismatch = {mismatch.index, pair.actual.real, pair.expected.real, distance.get_absolute(), distance.get_relative()};
  }
  if (threadIdx.x <= BlockStatistics::worst_count) block_results[blockIdx.x].worst[threadIdx.x] = mismatch;
}

}  // namespace twinrun
