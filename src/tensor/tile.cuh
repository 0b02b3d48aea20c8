#pragma once

#include "tensor/codec_kernel.h"
#include "tensor/iteration_kernel.h"

// How the threads of a CUDA block load and store elements. tensor/iteration.h chooses the template arguments.

namespace twinrun {

/// The tensor at `IterationSpace::data[Slot]`. It is aligned if every element's address is a multiple of its size.
template <int Slot, class StoredType, bool IsAligned>
struct Operand {
  using Stored = StoredType;
  static constexpr int slot = Slot;
  static constexpr bool is_aligned = IsAligned;
};

/// The offset of one element in each operand. The compiler removes those that are not read.
struct Offsets {
  Index values[IterationSpace::max_operand_count];
};

__forceinline__ Offsets get_offsets(const IterationSpace& space, Index index) {
  Offsets offsets{};
  const auto add_axis = [&](int axis, Index coordinate) {
#pragma unroll
    for (int k = 0; k < IterationSpace::max_operand_count; ++k)
      offsets.values[k] += coordinate * space.axes[axis].strides[k];
  };
  if (space.rank == 1) {
    add_axis(0, index);
    return offsets;
  }
  unsigned long long remaining = index;
#pragma unroll 1
  for (int axis = 0; axis + 1 < space.rank; ++axis) {
    const unsigned long long size = space.axes[axis].size, quotient = remaining / size;
    add_axis(axis, remaining - (quotient * size));
    remaining = quotient;
  }
  add_axis(space.rank - 1, remaining);
  return offsets;
}

/// `Width` adjacent elements of an operand. They stay packed in registers, so a load is not awaited before its use.
template <class Operand, int Width>
struct Vector {
  using Stored = typename Operand::Stored;
  static constexpr int byte_count = Width * sizeof(Stored), word_count = (byte_count + 3) / 4;
  static constexpr int access_bytes = !Operand::is_aligned ? 1 : (byte_count < 16 ? byte_count : 16);

  template <int Size>
  struct alignas(Size) Words {
    unsigned values[Size / 4];
  };

  unsigned words[word_count] = {};

  __forceinline__ void load(const IterationSpace& space, const Offsets& offsets) {
    const char* address = space.data[Operand::slot] + offsets.values[Operand::slot];
#pragma unroll
    for (int start = 0; start < byte_count; start += access_bytes) {
      if constexpr (access_bytes == 1) {
        words[start / 4] |= unsigned{static_cast<unsigned char>(address[start])} << (8 * (start % 4));
      } else if constexpr (access_bytes == 2) {
        words[0] = *reinterpret_cast<const unsigned short*>(address);
      } else {
        const auto loaded = *reinterpret_cast<const Words<access_bytes>*>(address + start);
#pragma unroll
        for (int k = 0; k < access_bytes / 4; ++k) words[(start / 4) + k] = loaded.values[k];
      }
    }
  }

  __forceinline__ void store(const IterationSpace& space, const Offsets& offsets) const {
    char* address = space.data[Operand::slot] + offsets.values[Operand::slot];
#pragma unroll
    for (int start = 0; start < byte_count; start += access_bytes) {
      if constexpr (access_bytes == 1) {
        address[start] = static_cast<char>(words[start / 4] >> (8 * (start % 4)));
      } else if constexpr (access_bytes == 2) {
        *reinterpret_cast<unsigned short*>(address) = words[0];
      } else {
        Words<access_bytes> stored;
#pragma unroll
        for (int k = 0; k < access_bytes / 4; ++k) stored.values[k] = words[(start / 4) + k];
        *reinterpret_cast<Words<access_bytes>*>(address + start) = stored;
      }
    }
  }

  __forceinline__ Stored get_lane(int lane) const {
    const int start = lane * sizeof(Stored);
    if constexpr (sizeof(Stored) == 1) {
      return cast_bits<Stored>(static_cast<unsigned char>(words[start / 4] >> (8 * (start % 4))));
    } else if constexpr (sizeof(Stored) == 2) {
      return cast_bits<Stored>(static_cast<unsigned short>(words[start / 4] >> (8 * (start % 4))));
    } else {
      Words<sizeof(Stored)> element;
#pragma unroll
      for (int k = 0; k < sizeof(Stored) / 4; ++k) element.values[k] = words[(start / 4) + k];
      return cast_bits<Stored>(element);
    }
  }

  /// The lane must not have been set before.
  __forceinline__ void set_lane(int lane, Stored value) {
    const int start = lane * sizeof(Stored);
    if constexpr (sizeof(Stored) == 1) {
      words[start / 4] |= unsigned{cast_bits<unsigned char>(value)} << (8 * (start % 4));
    } else if constexpr (sizeof(Stored) == 2) {
      words[start / 4] |= unsigned{cast_bits<unsigned short>(value)} << (8 * (start % 4));
    } else {
      const auto element = cast_bits<Words<sizeof(Stored)>>(value);
#pragma unroll
      for (int k = 0; k < sizeof(Stored) / 4; ++k) words[(start / 4) + k] = element.values[k];
    }
  }
};

/// One vector of each operand, from one index on.
template <int Width, class... Operands>
struct Vectors : Vector<Operands, Width>... {
  static constexpr int width = Width;
  Offsets offsets;

  __forceinline__ void load(const IterationSpace& space, Index index) {
    offsets = get_offsets(space, index);
    (Vector<Operands, Width>::load(space, offsets), ...);
  }

  template <class Operand>
  __forceinline__ typename Operand::Stored get_lane(int lane) const {
    return Vector<Operand, Width>::get_lane(lane);
  }
};

/// One thread's part of a tile: `UnrollCount` vectors, interleaved with the other threads' so that loads coalesce.
/// A vector that does not lie wholly inside the tensors is not loaded, and holds zeros.
template <int Width, int UnrollCount, class... Operands>
struct Tile {
  static constexpr Index size = Index{threads_per_block} * Width * UnrollCount;

  Index start;
  Vectors<Width, Operands...> vectors[UnrollCount];

  __forceinline__ Tile(const IterationSpace& space, Index tile_start) : start(tile_start) {
#pragma unroll
    for (int k = 0; k < UnrollCount; ++k) {
      if (is_loaded(space, k)) vectors[k].load(space, get_index(k));
    }
  }

  __forceinline__ Index get_index(int vector) const {
    return start + (((vector * threads_per_block) + threadIdx.x) * Width);
  }
  __forceinline__ bool is_loaded(const IterationSpace& space, int vector) const {
    return get_index(vector) + Width <= space.element_count;
  }
};

/// Calls visit(index, vectors) for this thread's share of the elements.
template <int Width, int UnrollCount, class... Operands, class Visit>
__forceinline__ void for_each_vector(const IterationSpace& space, Visit visit) {
  using TileType = Tile<Width, UnrollCount, Operands...>;
  for (Index start = blockIdx.x * TileType::size; start < space.element_count; start += gridDim.x * TileType::size) {
    const TileType tile(space, start);
#pragma unroll
    for (int k = 0; k < UnrollCount; ++k) {
      if (tile.is_loaded(space, k)) visit(tile.get_index(k), tile.vectors[k]);
    }
  }
  if constexpr (Width > 1) {
    const Index index = (space.element_count / Width * Width) + threadIdx.x;
    if (blockIdx.x == 0 && index < space.element_count) {
      Vectors<1, Operands...> remainder;
      remainder.load(space, index);
      visit(index, remainder);
    }
  }
}

}  // namespace twinrun
