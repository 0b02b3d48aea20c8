#pragma once

#include "tensor/block_reduce.cuh"
#include "tensor/tile.cuh"

// The CUDA kernels behind tensor/device_operations.h.

namespace twinrun {

template <class Kernel, int Width, int UnrollCount, class Output, class... Inputs>
__global__ void __launch_bounds__(threads_per_block)
    map_elements(const __grid_constant__ IterationSpace space, const __grid_constant__ Kernel kernel) {
  using Real = typename Kernel::Real;
  using Stored = typename Output::Stored;
  if constexpr (sizeof...(Inputs) == 0) {
    // A generator has no loads to overlap and can be long, so compiling one copy of it beats unrolling.
    constexpr Index tile_size = Tile<Width, UnrollCount>::size;
    Stored* results = reinterpret_cast<Stored*>(space.data[Output::slot]);
    for (Index start = blockIdx.x * tile_size; start < space.element_count; start += gridDim.x * tile_size) {
      const Index end = min(start + tile_size, space.element_count);
#pragma unroll 1
      for (Index index = start + threadIdx.x; index < end; index += threads_per_block)
        results[index] = encode_element<Stored>(static_cast<Real>(kernel(index)));
    }
  } else {
    for_each_vector<Width, UnrollCount, Inputs...>(space, [&]<class Loaded>(Index index, const Loaded& inputs) {
      Vector<Output, Loaded::width> results;
#pragma unroll
      for (int lane = 0; lane < Loaded::width; ++lane) {
        const Real result = kernel(index + lane, decode_element<Real>(inputs.template get_lane<Inputs>(lane))...);
        results.set_lane(lane, encode_element<Stored>(result));
      }
      results.store(space, inputs.offsets);
    });
  }
}

template <class Kernel, int Width, int UnrollCount, class... Inputs>
__global__ void __launch_bounds__(threads_per_block)
    reduce_elements(const __grid_constant__ IterationSpace space, const __grid_constant__ Kernel kernel,
                    Totals* block_results) {
  using Real = typename Kernel::Real;
  Totals totals;
  for_each_vector<Width, UnrollCount, Inputs...>(space, [&]<class Loaded>(Index index, const Loaded& inputs) {
#pragma unroll
    for (int lane = 0; lane < Loaded::width; ++lane)
      kernel(totals, index + lane, decode_element<Real>(inputs.template get_lane<Inputs>(lane))...);
  });
  write_block_result(block_results,
                     reduce_block(totals, [](Totals& whole, const Totals& part) { add_totals(whole, part); }));
}

template <int Width, int UnrollCount, class Destination, class Source>
__global__ void __launch_bounds__(threads_per_block) copy_elements(const __grid_constant__ IterationSpace space) {
  for_each_vector<Width, UnrollCount, Source>(space, [&]<class Loaded>(Index, const Loaded& source) {
    const Vector<Source, Loaded::width>& elements = source;
    cast_bits<Vector<Destination, Loaded::width>>(elements).store(space, source.offsets);
  });
}

/// Each thread reads the element at one of `count` row-major indices.
template <class Source>
__global__ void gather_elements(const __grid_constant__ IterationSpace space, const Index* indices, Index count,
                                double* results) {
  for (Index k = (Index{blockIdx.x} * blockDim.x) + threadIdx.x; k < count; k += Index{gridDim.x} * blockDim.x) {
    Vectors<1, Source> element;
    element.load(space, indices[k]);
    results[k] = decode_element<double>(element.template get_lane<Source>(0));
  }
}

}  // namespace twinrun
