#pragma once

#include "base/random.h"
#include "trials/profile.h"

namespace twinrun {

/// Axes of the inputs that may change, and only together.
struct DynamicAxis {
  using Location = std::pair<std::size_t, std::size_t>;  ///< An input and one of its axes.

  std::string label;  ///< For messages.
  std::string name;   ///< For expressions.
  std::vector<Location> locations;
  std::int64_t size;                        ///< In the example.
  std::int64_t minimum = -1, maximum = -1;  ///< Negative where not declared.
  bool is_declared = false;                 ///< By the user, and not only by a model's signature.
  bool is_inferred = false;  ///< The reference takes other sizes, and nothing says that the candidate does.
};

struct AxisSet {
  std::vector<DynamicAxis> axes;
  std::vector<std::pair<DynamicAxis::Location, std::string>> expressions;  ///< The axes that follow from those.
};

/// A new size for some axes, by their index in an AxisSet.
using Sizes = std::map<std::size_t, std::int64_t>;

/// Every axis that the user's or a model's declaration leaves open, except those of inputs in `pinned`.
AxisSet find_dynamic_axes(const std::vector<InputSpec>& user, const std::vector<std::vector<InputSpec>>& signatures,
                          const Profile& profile, const Inputs& example, const std::map<std::string, Shape>& pinned);

/// The shape of each input. Empty if an expression has no value at these sizes.
std::optional<std::vector<Shape>> get_shapes(const Inputs& example, const AxisSet& set, const Sizes& sizes);

/// An input of another shape. Floats are drawn anew; whole numbers and masks repeat the example's, which the
/// reference is known to accept.
Tensor resize_input(const Tensor& example, const InputProfile& input, const Shape& shape, Random random);
/// The example at sizes for which get_shapes() has a result.
Inputs resize_inputs(const Inputs& example, const Profile& profile, const AxisSet& set, const Sizes& sizes,
                     std::uint64_t seed);

/// Inputs for a model that has only a signature, with `size` for its dynamic axes, and 2 for a leading one. Whole
/// numbers that parametrize an operator are `first_parameter` and those after it.
/// Throws UsageError if an input's type or rank is unknown.
Inputs generate_example(const std::vector<InputSpec>& specs, const Graph* graph, const CheckOptions& options,
                        std::int64_t size, double first_parameter);

}  // namespace twinrun
