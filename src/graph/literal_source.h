#pragma once

#include <vector>

namespace twinrun {

/// A capability of a model that is Python code. It needs no graph, so a compiled or a NumPy model has it too.
class LiteralSource {
 public:
  virtual ~LiteralSource() = default;
  /// The numbers in the model's own code and attributes.
  virtual std::vector<double> list_literals() = 0;
};

}  // namespace twinrun
