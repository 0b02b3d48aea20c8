#pragma once

#include "twinrun/capabilities.h"

namespace twinrun {

/// The numbers that a model sets its inputs or their sizes against.
struct ModelConstants {
  struct Size {
    std::int64_t value;
    /// It was seen in a comparison of sizes, or in a slice that does not cut yet. Otherwise it only occurs in the
    /// model.
    bool is_bound;
  };

  std::vector<double> thresholds;  ///< Those that it is seen to compare with come first.
  std::size_t compared_count = 0;  ///< How many those are.
  std::vector<Size> sizes;
  std::vector<Branch> size_branches;
};

/// `graph` may be null.
ModelConstants read_constants(const Graph* graph, const std::vector<Branch>& branches,
                              const std::vector<double>& literals);

/// Those of both sides, the reference's first.
ModelConstants merge_constants(const ModelConstants& reference, const ModelConstants& candidate);

}  // namespace twinrun
