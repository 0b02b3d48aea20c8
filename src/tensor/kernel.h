#pragma once

// What an element kernel needs. A kernel is a trivially copyable struct in a header named *_kernel.h, which compiles
// for the host and for CUDA, and so includes nothing but this file and other kernel headers. It declares:
//
//     using Real = float;                                          // Or double: the type that elements are read as.
//     static constexpr const char* header = "trials/fill_kernel.h";
//     static constexpr const char* name = "twinrun::FillKernel";
//
// and one call operator, with one Real for each input tensor:
//
//     Real operator()(Index index, Real... elements) const;                  // For map_elements().
//     void operator()(Totals& totals, Index index, Real... elements) const;  // For reduce_elements().
//
// Arithmetic, conversions and the unqualified math functions declared below give the same bits on the host and on a
// device, except for log2 and exp2, the payload of a NaN, and the sign of fmin and fmax of two zeros.

#ifdef __CUDACC__
#define TWINRUN_KERNEL_FUNCTION __host__ __device__ __forceinline__
#else
#include <cmath>
#define TWINRUN_KERNEL_FUNCTION __attribute__((always_inline)) inline
#endif

namespace twinrun {

#ifndef __CUDACC__
using std::copysign, std::exp2, std::fabs, std::floor, std::isfinite, std::isnan, std::ldexp, std::log2, std::rint,
    std::round, std::sqrt;

// The C library's are function calls, which stop a loop from being vectorized.
TWINRUN_KERNEL_FUNCTION auto fmin(auto a, auto b) -> decltype(a + b) { return a < b || isnan(b) ? a : b; }
TWINRUN_KERNEL_FUNCTION auto fmax(auto a, auto b) -> decltype(a + b) { return a > b || isnan(b) ? a : b; }
#endif

/// A row-major position in a tensor's real view.
using Index = long long;

/// What a reduction accumulates. Partial results combine by adding `sums` and taking the largest of `maxima`.
struct Totals {
  static constexpr int sum_count = 8, maximum_count = 4;

  double sums[sum_count] = {};
  double maxima[maximum_count] = {};  ///< Of values that are not negative.
};

TWINRUN_KERNEL_FUNCTION void add_totals(Totals& whole, const Totals& part) {
  for (int k = 0; k < Totals::sum_count; ++k) whole.sums[k] += part.sums[k];
  for (int k = 0; k < Totals::maximum_count; ++k) whole.maxima[k] = fmax(whole.maxima[k], part.maxima[k]);
}

}  // namespace twinrun

#ifdef __CUDACC__
namespace twinrun {

// NVRTC has no overloads for arguments of two types.
#define TWINRUN_PROMOTE_ARGUMENTS(function)                                              \
  TWINRUN_KERNEL_FUNCTION auto function(auto a, auto b) {                                \
    return ::function(static_cast<decltype(a + b)>(a), static_cast<decltype(a + b)>(b)); \
  }
TWINRUN_PROMOTE_ARGUMENTS(fmin)
TWINRUN_PROMOTE_ARGUMENTS(fmax)
TWINRUN_PROMOTE_ARGUMENTS(copysign)

}  // namespace twinrun
#endif
