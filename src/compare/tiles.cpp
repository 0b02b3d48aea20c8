#include "compare/tiles.h"

#include <algorithm>
#include <cstdlib>

#include "tensor/elements.h"

namespace twinrun {
namespace {

std::int64_t parts(std::int64_t whole, std::int64_t part) { return (whole + part - 1) / part; }

/// Packs rows of 4-byte elements whose columns are `stride` apart and whose rows are adjacent, in blocks of 4 by 4.
/// Returns how many rows it did.
std::int64_t transpose_words(const std::byte* source, std::int64_t stride, const Tiling::Tile& tile,
                             std::byte* buffer) {
  using Words = std::uint32_t __attribute__((vector_size(16)));
  const std::int64_t rows = tile.rows / 4 * 4;
  for (std::int64_t column = 0; column < tile.columns && tile.columns >= 4; column += 4) {
    const std::int64_t first = std::min(column, tile.columns - 4);
    for (std::int64_t row = 0; row < rows; row += 4) {
      const auto in = [&](std::int64_t k) { return load<Words>(source + ((first + k) * stride) + (row * 4)); };
      const std::array low{__builtin_shufflevector(in(0), in(1), 0, 4, 1, 5),
                           __builtin_shufflevector(in(2), in(3), 0, 4, 1, 5)};
      const std::array high{__builtin_shufflevector(in(0), in(1), 2, 6, 3, 7),
                            __builtin_shufflevector(in(2), in(3), 2, 6, 3, 7)};
      const auto out = [&](std::int64_t k, Words words) {
        std::memcpy(buffer + ((((row + k) * tile.columns) + first) * 4), &words, sizeof words);
      };
      out(0, __builtin_shufflevector(low[0], low[1], 0, 1, 4, 5));
      out(1, __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7));
      out(2, __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5));
      out(3, __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7));
    }
  }
  return tile.columns >= 4 ? rows : 0;
}

}  // namespace

Tiling::Tiling(const Tensor& first, const Tensor& second) : sides_{&first, &second} {
  for (std::size_t axis = first.rank(); axis-- > 0;) {
    if (first.shape()[axis] > 1) order_.push_back(axis);
  }
  std::ranges::sort(order_, {}, [&](std::size_t axis) { return std::pair(std::abs(second.strides()[axis]), ~axis); });

  std::int64_t step = 1;
  for (const std::size_t k : order_) {
    const Axis axis{first.shape()[k], {first.strides()[k], second.strides()[k]}, step};
    step *= axis.size;
    const auto continues = [&](std::size_t side) {
      return outer_.back().strides[side] * outer_.back().size == axis.strides[side];
    };
    if (!outer_.empty() && continues(0) && continues(1)) {
      outer_.back().size *= axis.size;
    } else {
      outer_.push_back(axis);
    }
  }

  const auto take = [&](auto at) {
    if (at == outer_.end()) return Axis{};
    const Axis axis = *at;
    outer_.erase(at);
    return axis;
  };
  column_ = take(outer_.begin());
  row_ = take(std::ranges::min_element(outer_, {}, [](const Axis& axis) { return std::abs(axis.strides[0]); }));
  // Where one side is transposed, a tile of a few rows reads whole cache lines of both.
  const bool transposed = row_.size > 1 && std::abs(row_.strides[0]) < std::abs(column_.strides[0]);
  tile_columns_ = std::min(column_.size, transposed ? capacity / std::min<std::int64_t>(row_.size, 32) : capacity);
  tile_rows_ = std::min(row_.size, capacity / tile_columns_);
  is_row_major_ =
      std::ranges::is_sorted(order_, std::greater()) && (row_.size == 1 || (row_.step == column_.size && !transposed));
  count_ = parts(column_.size, tile_columns_) * parts(row_.size, tile_rows_) * (step / column_.size / row_.size);
}

Tiling::Tile Tiling::tile(std::int64_t number) const {
  Tile tile{};
  const auto advance = [&](const Axis& axis, std::int64_t extent) {
    const std::int64_t choices = parts(axis.size, extent);
    const std::int64_t index = number % choices * extent;
    number /= choices;
    for (const std::size_t side : {0, 1}) tile.offsets[side] += index * axis.strides[side];
    tile.start += index * axis.step;
    return std::min(extent, axis.size - index);
  };
  tile.columns = advance(column_, tile_columns_);
  tile.rows = advance(row_, tile_rows_);
  for (const Axis& axis : outer_) advance(axis, 1);
  return tile;
}

const std::byte* Tiling::elements(std::size_t side, const Tile& tile, std::byte* buffer) const {
  const std::byte* source = sides_[side]->data() + tile.offsets[side];
  const auto size = static_cast<std::int64_t>(item_size(sides_[side]->dtype()));
  const std::int64_t row_size = tile.columns * size;
  if (column_.strides[side] == size && (tile.rows == 1 || row_.strides[side] == row_size)) return source;
  // The hardware does not foresee the jump to the next row or column. Asked at once, their lines arrive together.
  const bool by_column = row_.strides[side] == size;
  const std::int64_t runs = by_column ? tile.columns : (column_.strides[side] == size ? tile.rows : 0);
  for (std::int64_t run = 0; run < runs; ++run) {
    const std::byte* start = source + (run * (by_column ? column_ : row_).strides[side]);
    for (std::int64_t at = 0; at < std::min<std::int64_t>((by_column ? tile.rows : tile.columns) * size, 512); at += 64)
      __builtin_prefetch(start + at, 0, 2);
  }
  const bool is_transposed = size == 4 && row_.strides[side] == size;
  const std::int64_t done = is_transposed ? transpose_words(source, column_.strides[side], tile, buffer) : 0;
  for (std::int64_t row = done; row < tile.rows; ++row) {
    gather(source + (row * row_.strides[side]), column_.strides[side], size, tile.columns, buffer + (row * row_size));
  }
  return buffer;
}

std::span<const std::byte> Tiling::extent(std::size_t side, std::int64_t first, std::int64_t last) const {
  const auto size = static_cast<std::int64_t>(item_size(sides_[side]->dtype()));
  if (column_.size != sides_[side]->size() || column_.strides[side] != size) return {};
  const std::byte* start = sides_[side]->data();
  return {start + (first * tile_columns_ * size), start + (std::min(last * tile_columns_, column_.size) * size)};
}

std::int64_t Tiling::position(const Tile& tile, std::int64_t element) const {
  const Shape& shape = sides_[0]->shape();
  std::int64_t walked = tile.start + (element / tile.columns * row_.step) + (element % tile.columns);
  std::int64_t position = 0;
  for (const std::size_t axis : order_) {
    std::int64_t offset = walked % shape[axis];
    walked /= shape[axis];
    for (std::size_t inner = axis + 1; inner < shape.size(); ++inner) offset *= shape[inner];
    position += offset;
  }
  return position;
}

}  // namespace twinrun
