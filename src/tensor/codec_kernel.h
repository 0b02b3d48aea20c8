#pragma once

#include "tensor/kernel.h"

// Conversions between stored elements and float or double, for the host and for CUDA. They have no branches, so that
// the host's loops vectorize.

namespace twinrun {

template <class To, class From>
TWINRUN_KERNEL_FUNCTION To cast_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
#ifdef __CUDACC__
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
#else
  return __builtin_bit_cast(To, value);
#endif
}

TWINRUN_KERNEL_FUNCTION unsigned select_bits(bool condition, unsigned if_true, unsigned if_false) {
  return if_false ^ ((if_true ^ if_false) & (0U - static_cast<unsigned>(condition)));
}

inline constexpr unsigned float_sign_bit = 0x80000000, float_infinity_bits = 0x7f800000, float_nan_bits = 0x7fc00000;

/// Any byte but 0 is true.
struct Boolean {
  unsigned char bits;

  TWINRUN_KERNEL_FUNCTION float to_float() const { return bits != 0 ? 1.0F : 0.0F; }
};

/// A binary floating-point format that is narrower than float in both its exponent and its mantissa. `MaxCode` is the
/// largest finite value. `InfinityCode` is 0 where there is none. One-byte formats saturate instead of overflowing.
template <class Bits, int MantissaBits, int Bias, unsigned MaxCode, unsigned InfinityCode, unsigned NanCode>
struct SmallFloat {
  static constexpr unsigned sign_shift = 32 - (8 * sizeof(Bits)), sign_bit = float_sign_bit >> sign_shift;
  static constexpr unsigned shift = 23 - MantissaBits, exponent_offset = (127U - Bias) << 23;
  static constexpr unsigned min_normal_bits = exponent_offset + (1U << 23);
  /// A float whose unit in the last place is this format's smallest subnormal.
  static constexpr unsigned subnormal_base_bits = min_normal_bits + (shift << 23);

  Bits bits;

  TWINRUN_KERNEL_FUNCTION float to_float() const {
#ifdef __CUDACC__
    if constexpr (sizeof(Bits) == 2) {
      float value;
      asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
      return value;
    }
#endif
    const unsigned code = bits & (sign_bit - 1);
    const float subnormal = cast_bits<float>(subnormal_base_bits + code) - cast_bits<float>(subnormal_base_bits);
    unsigned result =
        select_bits(code >> MantissaBits == 0, cast_bits<unsigned>(subnormal), (code << shift) + exponent_offset);
    result = select_bits(code > MaxCode || bits == NanCode, float_nan_bits, result);
    result = select_bits(InfinityCode != 0 && code == InfinityCode, float_infinity_bits, result);
    return cast_bits<float>(result | ((bits & sign_bit) << sign_shift));
  }

  static TWINRUN_KERNEL_FUNCTION SmallFloat from_float(float value) {
#ifdef __CUDACC__
    if constexpr (sizeof(Bits) == 2) {
      Bits rounded;
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
      return {rounded};
    }
#endif
    const unsigned magnitude = cast_bits<unsigned>(value) & ~float_sign_bit;
    const float aligned = cast_bits<float>(magnitude) + cast_bits<float>(subnormal_base_bits);
    const unsigned normal =
        (magnitude - exponent_offset + (1U << (shift - 1)) - 1 + ((magnitude >> shift) & 1)) >> shift;
    unsigned code =
        select_bits(magnitude < min_normal_bits, cast_bits<unsigned>(aligned) - subnormal_base_bits, normal);
    code = select_bits(code > MaxCode, sizeof(Bits) == 1 ? MaxCode : InfinityCode, code);
    code = select_bits(InfinityCode != 0 && magnitude == float_infinity_bits, InfinityCode, code);
    const unsigned signed_code = code | ((cast_bits<unsigned>(value) & float_sign_bit) >> sign_shift);
    // Where the code of negative zero means NaN, zero has no sign.
    code = select_bits(signed_code == NanCode, code, signed_code);
    return {static_cast<Bits>(select_bits(magnitude > float_infinity_bits, NanCode, code))};
  }
};

using Float16 = SmallFloat<unsigned short, 10, 15, 0x7bff, 0x7c00, 0x7fff>;
using Float8E4m3fn = SmallFloat<unsigned char, 3, 7, 0x7e, 0, 0x7f>;
using Float8E4m3fnuz = SmallFloat<unsigned char, 3, 8, 0x7f, 0, 0x80>;
using Float8E5m2 = SmallFloat<unsigned char, 2, 15, 0x7b, 0x7c, 0x7f>;
using Float8E5m2fnuz = SmallFloat<unsigned char, 2, 16, 0x7f, 0, 0x80>;

struct BFloat16 {
  unsigned short bits;

  TWINRUN_KERNEL_FUNCTION float to_float() const { return cast_bits<float>(static_cast<unsigned>(bits) << 16); }

  static TWINRUN_KERNEL_FUNCTION BFloat16 from_float(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    unsigned short rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
    return {rounded};
#else
    const auto wide = cast_bits<unsigned>(value);
    const unsigned rounded = (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
    return {static_cast<unsigned short>(select_bits((wide & ~float_sign_bit) > float_infinity_bits, 0x7fff, rounded))};
#endif
  }
};

/// A power of two from 2^-127 to 2^127, or NaN.
struct Float8E8m0fnu {
  unsigned char bits;

  TWINRUN_KERNEL_FUNCTION float to_float() const {
    const unsigned finite = select_bits(bits == 0, 1U << 22, static_cast<unsigned>(bits) << 23);
    return cast_bits<float>(select_bits(bits == 255, float_nan_bits, finite));
  }

  static TWINRUN_KERNEL_FUNCTION Float8E8m0fnu from_float(float value) {
    const unsigned nearest = (cast_bits<unsigned>(value) + (1U << 22) - 1) >> 23;
    const unsigned code = select_bits(value > 0x1.8p-127F, select_bits(nearest > 254, 254, nearest), 0);
    return {static_cast<unsigned char>(select_bits(isnan(value), 255, code))};
  }
};

template <class Part>
struct Complex {
  Part real, imaginary;
};

template <class Stored>
concept ComplexStorage = requires(Stored stored) { stored.imaginary; };
template <class Stored>
concept IntegerStorage = requires(Stored stored) { stored % 2; };

/// Rounds to odd, so that rounding the result to a narrower format equals rounding `value` to it once.
TWINRUN_KERNEL_FUNCTION float narrow_to_float(double value) {
  const auto nearest = static_cast<float>(value);
  const unsigned truncated = cast_bits<unsigned>(nearest) - static_cast<unsigned>(fabs(double{nearest}) > fabs(value));
  return cast_bits<float>(truncated | static_cast<unsigned>(double{nearest} != value));
}
TWINRUN_KERNEL_FUNCTION float narrow_to_float(float value) { return value; }

template <class Real, class Stored>
TWINRUN_KERNEL_FUNCTION Real decode_element(Stored stored) {
  if constexpr (requires { stored.to_float(); }) {
    return stored.to_float();
  } else {
    return static_cast<Real>(stored);
  }
}

/// Floats round to nearest even. Integers round half away from zero and saturate, and NaN becomes 0.
template <class Stored, class Real>
TWINRUN_KERNEL_FUNCTION Stored encode_element(Real value) {
  if constexpr (requires { Stored::from_float(0.0F); }) {
    return Stored::from_float(narrow_to_float(value));
  } else if constexpr (requires(Stored stored) { stored.bits; }) {
    return {static_cast<unsigned char>(value != 0)};
  } else if constexpr (IntegerStorage<Stored>) {
    constexpr bool is_signed = static_cast<Stored>(-1) < static_cast<Stored>(1);
    constexpr double limit = static_cast<double>(1ULL << ((8 * sizeof(Stored)) - 1)) * (is_signed ? 1 : 2);
    constexpr double highest = sizeof(Stored) == 8 ? limit * (1 - 0x1p-53) : limit - 1;
    const double clamped = fmin(fmax(round(static_cast<double>(value)), is_signed ? -limit : 0.0), highest);
    return isnan(value) ? Stored{0} : static_cast<Stored>(clamped);
  } else {
    return static_cast<Stored>(value);
  }
}

}  // namespace twinrun
