#pragma once

#include "twinrun/check.h"

namespace twinrun {

/// What an input is for, and what values it has been seen to hold.
struct InputProfile {
  enum class Role : std::uint8_t {
    feature,  ///< Floats.
    mask,     ///< Two values, for kept and left out.
    index,    ///< Looks something up, as a token id does.
    count,    ///< Decides how much is done, as a length does. Large values could exhaust the machine.
    integer,  ///< Any other whole number.
    fixed,    ///< Parametrizes an operator, as its axes do, and keeps the example's values.
  };

  std::string name;
  Role role = Role::feature;
  // Over the ordinary values: those that are finite and no mask's huge stand-in for infinity.
  double low = 0, high = 0, mean = 0, deviation = 0;
  double largest = 0;             ///< Over all finite values.
  bool has_mask = false;          ///< Floats that hold NaN, infinities or such stand-ins among other values.
  double kept = 1, left_out = 0;  ///< A mask's two values.
  bool might_be_mask = false;     ///< Floats that are all 0 or all 1.
  bool is_read = false;           ///< The model's own logic looks at a value that comes from it.

  // The domain: what the user and the reference's operators allow.
  std::optional<Range> range = {};     ///< The user's. Generated values are uniform in it.
  std::optional<Range> valid = {};     ///< The operators'.
  std::int64_t table_size = 0;         ///< For an index, if it is known.
  std::vector<int> tables = {};        ///< The ids of the graph's values that it indexes.
  std::optional<double> ignored = {};  ///< A label that a loss skips, or the padding row of a table.
  bool holds_boxes = false;            ///< Each four values are two corners, the lesser first.

  /// Integers that split the rows of another input into groups.
  struct Partition {
    std::size_t input;   ///< Whose first axis is split.
    bool is_cumulative;  ///< They are the groups' ends, and not their sizes.
    bool starts_at_zero;
  };
  std::optional<Partition> partition = {};

  /// The size of a usual value, and 1 if all were zero.
  double scale() const;
};
using Profile = std::vector<InputProfile>;

/// Reads the samples one at a time, and then the roles from the graph, if there is one. With no samples, it reads the
/// graph alone.
Profile create_profile(const std::vector<InputSpec>& specs, const std::vector<SampleLoader>& samples,
                       const Graph* graph, const std::map<std::string, Range>& ranges);

}  // namespace twinrun
