#pragma once

#include "tensor/kernel.h"

namespace twinrun {

/// How a value that is drawn like the example's is changed. `v` is that value.
struct ValuePattern {
  enum Kind : unsigned char {
    affine,          ///< a * v + b
    magnitude,       ///< a * |v| + b
    normal,          ///< a times a standard normal number
    uniform,         ///< From a to b
    signed_uniform,  ///< The same, with a random sign
    halves,          ///< -3, -2.5, ..., 3
    spread,          ///< v times a power of two from 2^-14 to 2^6
    ramp,            ///< a + b * index
    choice,          ///< One of `choices` with the probability a, and always at `forced_index`; otherwise v
    zero_tail,       ///< Zero from `forced_index` on
    padded_mask,     ///< Each row keeps fewer of its first columns
    strict_causal_mask,
    random_mask,  ///< Kept with the probability a
  };
  static constexpr int max_choices = 16;

  Kind kind = affine;
  double a = 1, b = 0;
  Index forced_index = -1;
  int choice_count = 0;
  double choices[max_choices] = {};
};

/// An element from the seed and its index alone, so that every device and thread count gives the same inputs.
struct GenerateKernel {
  using Real = double;
  static constexpr const char* header = "trials/generate_kernel.h";
  static constexpr const char* name = "twinrun::GenerateKernel";
  using Bits = unsigned long long;

  /// The distribution of the example's values: from `first` to `second`, around `first`, or kept and left out.
  enum Base : unsigned char { real_range, integer_range, normal, mask };

  Bits seed;
  Index offset, row_length, row_count;
  Base base;
  double first, second;
  double kept, left_out;
  bool clamps;
  double low, high;  ///< The domain, outside which only `ignored` may lie. NaN becomes `low`.
  double ignored;
  ValuePattern pattern;

  /// SplitMix64.
  TWINRUN_KERNEL_FUNCTION Bits draw_bits(Index index, Bits stream) const {
    Bits z = seed + (((static_cast<Bits>(index) * 4) + stream) * 0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }
  TWINRUN_KERNEL_FUNCTION double draw_uniform(Index index, Bits stream) const {
    return static_cast<double>(static_cast<Index>(draw_bits(index, stream) >> 11)) * 0x1p-53;
  }
  /// Bell-shaped with mean 0 and variance 1, within 3.5: the sum of four uniform numbers.
  TWINRUN_KERNEL_FUNCTION double draw_normal(Index index) const {
    const Bits bits = draw_bits(index, 0);
    const auto lower = static_cast<unsigned>(bits);
    const auto upper = static_cast<unsigned>(bits >> 32);
    // Each half gives two numbers of 16 bits. The lower bits of both fill in below the resolution of their sum.
    const unsigned sum = (lower >> 16) + (lower & 0xffff) + (upper >> 16) + (upper & 0xffff);
    const auto fine = static_cast<int>((sum << 13) | (((lower * 0x9e3779b1U) ^ upper) >> 19));
    return ((static_cast<double>(fine) * 0x1p-29) - 2) * 1.7320508075688772;
  }

  TWINRUN_KERNEL_FUNCTION double draw_base(Index index) const {
    if (base == normal) return first + (second * draw_normal(index));
    const double uniform = draw_uniform(index, 0);
    // A row that keeps nothing is a pattern of its own.
    if (base == mask) return index % row_length == 0 || uniform < 0.75 ? kept : left_out;
    return base == real_range ? first + ((second - first) * uniform) : floor(first + ((second + 1 - first) * uniform));
  }

  TWINRUN_KERNEL_FUNCTION double draw_choice(Index index) const {
    if (index != pattern.forced_index && !(draw_uniform(index, 1) < pattern.a)) return draw_base(index);
    const auto chosen = static_cast<int>(draw_uniform(index, 2) * pattern.choice_count);
    double value = 0;
    for (int k = 0; k < ValuePattern::max_choices; ++k) value = k == chosen ? pattern.choices[k] : value;
    return value;
  }

  TWINRUN_KERNEL_FUNCTION double draw(Index index) const {
    const double a = pattern.a;
    const double b = pattern.b;
    switch (pattern.kind) {
      case ValuePattern::affine:
        return a == 0 ? b : (a * draw_base(index)) + b;
      case ValuePattern::magnitude:
        return (a * fabs(draw_base(index))) + b;
      case ValuePattern::normal:
        return a * draw_normal(index);
      case ValuePattern::uniform:
        return a + ((b - a) * draw_uniform(index, 1));
      case ValuePattern::signed_uniform:
        return (a + ((b - a) * draw_uniform(index, 1))) * (draw_uniform(index, 2) < 0.5 ? -1 : 1);
      case ValuePattern::halves:
        return (floor(13 * draw_uniform(index, 1)) - 6) / 2;
      case ValuePattern::spread:
        return draw_base(index) * (1 << static_cast<int>(21 * draw_uniform(index, 1))) * 0x1p-14;
      case ValuePattern::ramp:
        return a + (b * static_cast<double>(index));
      case ValuePattern::choice:
        return draw_choice(index);
      case ValuePattern::zero_tail:
        return index >= pattern.forced_index ? 0 : draw_base(index);
      case ValuePattern::padded_mask:
        return index % row_length < row_length - (((index / row_length % row_count) + 1) % row_length) ? kept
                                                                                                       : left_out;
      case ValuePattern::strict_causal_mask:
        return index % row_length < index / row_length % row_count ? kept : left_out;
      default:
        return draw_uniform(index, 1) < a ? kept : left_out;
    }
  }

  TWINRUN_KERNEL_FUNCTION double operator()(Index index) const {
    const double value = draw(offset + index);
    if (!clamps || value == ignored) return value;
    return value > high ? high : (value >= low ? value : low);
  }
};

/// Floats that hold a mask among other values, such as an attention bias, keep the example's mask.
struct KeepMaskKernel {
  using Real = double;
  static constexpr const char* header = "trials/generate_kernel.h";
  static constexpr const char* name = "twinrun::KeepMaskKernel";

  double low, high;  ///< Of the example's ordinary values.

  TWINRUN_KERNEL_FUNCTION double operator()(Index /*index*/, double generated, double given) const {
    return low <= given && given <= high ? generated : given;
  }
};

}  // namespace twinrun
