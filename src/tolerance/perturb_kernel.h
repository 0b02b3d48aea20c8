#pragma once

#include "tensor/kernel.h"

namespace twinrun {

/// Adds to each element a pseudo-random error of up to `relative` times its value, plus `absolute`, plus
/// `extra_scale` times the element of a second input.
template <class Float, class Bits>
struct PerturbKernel {
  using Real = Float;
  static constexpr const char* header = "tolerance/perturb_kernel.h";
  static constexpr const char* name = sizeof(Float) == 4 ? "twinrun::PerturbKernel<float, unsigned>"
                                                         : "twinrun::PerturbKernel<double, unsigned long long>";

  unsigned seed;
  unsigned by_value;  ///< All bits set if equal values get equal errors, and otherwise zero.
  Real relative, absolute, extra_scale;
  Real common;       ///< A relative error that all elements share, as from a rounded weight.
  Real least;        ///< The smallest share of the amplitude that an error has.
  Real highest;      ///< An element stays as it is if the error would take it past this.
  Bits exact_mask;   ///< A value whose bits under this mask are zero is exact, and stays as it is,
  Bits moves_exact;  ///< unless this is not zero.

  TWINRUN_KERNEL_FUNCTION Real operator()(Index index, Real value, Real extra = 0) const {
    union {
      Real real;
      Bits bits;
    } pun{value};
    const auto folded = static_cast<unsigned>(pun.bits ^ (pun.bits >> (sizeof(Real) == 4 ? 31 : 32)));
    unsigned hash = (((folded & by_value) | (static_cast<unsigned>(index) & ~by_value)) + seed) * 0x9e3779b1U;
    hash = (hash ^ (hash >> 15)) * 0x85ebca6bU;
    hash = (hash ^ (hash >> 13)) * 0xc2b2ae35U;
    const Real uniform = static_cast<Real>(static_cast<int>(hash)) * static_cast<Real>(0x1p-31);
    const Real draw = (uniform < 0 ? -least : least) + (uniform * (1 - least));
    const Real own =
        ((pun.bits & exact_mask) | moves_exact) == 0 ? 0 : ((value < 0 ? -value : value) * relative) + absolute;
    const Real shared = ((pun.bits & exact_mask) | moves_exact) == 0 ? 0 : value * common;
    const Real moved = value + ((draw * (own + ((extra < 0 ? -extra : extra) * extra_scale))) + shared);
    return (moved < 0 ? -moved : moved) <= highest ? moved : value;
  }
};

}  // namespace twinrun
