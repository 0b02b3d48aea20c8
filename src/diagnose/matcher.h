#pragma once

#include <unordered_map>

#include "diagnose/trace.h"

namespace twinrun {

/// Finds which of a trace's values a tensor is, by content: under any name, shape or order of axes.
class Matcher {
 public:
  /// How many values on each side of a node are searched. Two graphs of one model run in much the same order, and a
  /// window keeps the search linear in their size.
  static constexpr std::ptrdiff_t window = 512;

  /// `strictness` divides the trace's tolerances.
  Matcher(const Trace& trace, double strictness);

  /// One of the trace's values, laid out as another tensor is.
  struct Match {
    int value_id;
    Shape shape;
    AxisOrder order = {};  ///< Of the real view's axes. Empty for the order they have.
    double error = 0;      ///< As a share of the tolerance.
  };

  Tensor value(const Match& match) const;

  /// The closest value within rounding. Of equally close ones, the first after node `after` that is most like
  /// what `node` makes.
  std::optional<Match> find(const Tensor& tensor, const Node& node, int after) const;

  /// The error of a tensor, in the layout of `value`, as a share of a value's tolerance. Infinite if NaN differ.
  double error(const Tensor& tensor, const Tensor& value, int value_id) const;

  /// How unlike a value's value a sample is, in the layout in which it is most like it. NaN counts as very unlike.
  double distance(const Sample& sample, int value_id) const;

  /// A value's value in each layout that has this shape, and as it is.
  std::vector<Match> layouts(int value_id, const Shape& shape) const;

 private:
  bool is_near(const Sample& sample, const Sample& expected, int value_id) const;
  std::optional<Match> find_permuted(const Tensor& tensor, const Sample& sample, std::span<const int> value_ids) const;

  const Trace& trace_;
  double strictness_;
  std::unordered_map<std::int64_t, std::vector<int>> by_size_;  ///< In running order.
};

}  // namespace twinrun
