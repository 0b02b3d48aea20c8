#pragma once

#include <array>

#include "twinrun/tensor.h"

namespace twinrun {

/// Cuts two tensors of one shape into matching tiles that fit the first-level cache, in the order of memory.
class Tiling {
 public:
  static constexpr std::int64_t capacity = 4096;

  struct Tile {
    std::array<std::int64_t, 2> offsets;  ///< In bytes, for each side.
    std::int64_t start;                   ///< In the order of the walk.
    std::int64_t rows, columns;

    std::size_t size() const { return static_cast<std::size_t>(rows * columns); }
  };

  /// Both tensors must have elements and outlive the tiling.
  Tiling(const Tensor& first, const Tensor& second);

  std::int64_t count() const { return count_; }
  /// Whether the walk meets the elements in row-major order.
  bool is_row_major() const { return is_row_major_; }
  Tile tile(std::int64_t number) const;
  /// One side's elements, adjacent: in place where they already are, and otherwise packed into `buffer`.
  const std::byte* elements(std::size_t side, const Tile& tile, std::byte* buffer) const;
  /// The memory under one side's tiles from `first` up to `last`. Empty unless the walk takes that side in order.
  std::span<const std::byte> extent(std::size_t side, std::int64_t first, std::int64_t last) const;

  /// The row-major position in the tensors of a tile's element.
  std::int64_t position(const Tile& tile, std::int64_t element) const;

 private:
  struct Axis {
    std::int64_t size = 1;
    std::array<std::int64_t, 2> strides = {};
    std::int64_t step = 0;  ///< In the order of the walk.
  };

  std::array<const Tensor*, 2> sides_;
  std::vector<std::size_t> order_;  ///< The tensors' axes, innermost first.
  std::vector<Axis> outer_;
  Axis row_, column_;
  std::int64_t tile_rows_, tile_columns_, count_;
  bool is_row_major_;
};

}  // namespace twinrun
