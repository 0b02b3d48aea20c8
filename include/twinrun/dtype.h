#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace twinrun {

enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
};

/// The name that NumPy and PyTorch use.
std::string_view name(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
std::size_t item_size(DType dtype);

/// The gap between 1 and the next value, or 0 for an exact type.
double epsilon(DType dtype);
double lowest(DType dtype);
double highest(DType dtype);
/// The smallest positive value, subnormals included.
double tiniest(DType dtype);
/// The type of a complex number's parts. Any other type is its own.
DType real_part(DType dtype);

constexpr bool is_exact(DType dtype) { return dtype <= DType::uint64; }
constexpr bool is_complex(DType dtype) { return dtype >= DType::complex32; }

}  // namespace twinrun
