#pragma once

#include <cstdint>

namespace twinrun {

/// SplitMix64. It uses no library function, so that a seed gives the same numbers on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed, std::uint64_t stream = 0) : state_(mix(seed) ^ mix(~stream)) {}

  std::uint64_t bits() { return mix(state_ += 0x9e3779b97f4a7c15); }
  /// In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double uniform(double low, double high) { return low + ((high - low) * uniform()); }
  /// In [0, count), for a positive count.
  std::int64_t below(std::int64_t count) {
    return static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(count));
  }
  bool chance(double probability) { return uniform() < probability; }

  /// Bell-shaped with mean 0 and variance 1, within 3.5: the sum of four uniform numbers.
  double normal() {
    const std::uint64_t a = bits();
    const std::uint64_t b = bits();
    const auto sum = static_cast<std::int64_t>((a >> 32) + (a & 0xffffffff) + (b >> 32) + (b & 0xffffffff));
    return ((static_cast<double>(sum) * 0x1p-32) - 2) * 1.7320508075688772;
  }

 private:
  static std::uint64_t mix(std::uint64_t z) {
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  std::uint64_t state_;
};

}  // namespace twinrun
