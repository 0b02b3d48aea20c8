#pragma once

#include "compare/layouts.h"
#include "formats/saved.h"

// Which saved tensor on one side is which on the other.

namespace twinrun {

struct SavedPair {
  const Saved* expected;  ///< Either is null for a tensor that only one side has.
  const Saved* actual;
};

/// In the order of the expected side. Two files of one tensor each are a pair, if one of them has no name to offer.
std::vector<SavedPair> pair_by_name(const SavedSet& expected, const SavedSet& actual);

/// The order of the expected tensor's axes, and then the shape, in which it is much like the actual one.
struct Layout {
  AxisOrder order;  ///< Empty for the order it has.
  double distance;  ///< The error as a share of the signal.

  Tensor apply(const Tensor& expected, const Shape& shape) const;
};
std::optional<Layout> closest_layout(const Tensor& actual, const Tensor& expected);

/// Pairs, among those that have one side only, the tensors that are most alike.
std::vector<SavedPair> pair_by_value(const std::vector<SavedPair>& pairs);

}  // namespace twinrun
