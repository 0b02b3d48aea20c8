#pragma once

#include "tensor/codec_kernel.h"
#include "twinrun/dtype.h"

namespace twinrun {

/// Calls `visit` with a value of the C++ type that stores `dtype`, or each part of it if it is complex.
template <class Visit>
auto visit_storage(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::boolean:
      return visit(Boolean{});
    case DType::int8:
      return visit(std::int8_t{});
    case DType::int16:
      return visit(std::int16_t{});
    case DType::int32:
      return visit(std::int32_t{});
    case DType::int64:
      return visit(std::int64_t{});
    case DType::uint8:
      return visit(std::uint8_t{});
    case DType::uint16:
      return visit(std::uint16_t{});
    case DType::uint32:
      return visit(std::uint32_t{});
    case DType::uint64:
      return visit(std::uint64_t{});
    case DType::float8_e4m3fn:
      return visit(Float8E4m3fn{});
    case DType::float8_e4m3fnuz:
      return visit(Float8E4m3fnuz{});
    case DType::float8_e5m2:
      return visit(Float8E5m2{});
    case DType::float8_e5m2fnuz:
      return visit(Float8E5m2fnuz{});
    case DType::float8_e8m0fnu:
      return visit(Float8E8m0fnu{});
    case DType::float16:
    case DType::complex32:
      return visit(Float16{});
    case DType::bfloat16:
      return visit(BFloat16{});
    case DType::float32:
    case DType::complex64:
      return visit(float{});
    case DType::float64:
    case DType::complex128:
      break;
  }
  return visit(double{});
}

}  // namespace twinrun
