#pragma once

#include <filesystem>

#include "twinrun/value.h"

namespace twinrun {

/// One model against one target, as a suite file asks for it.
struct CellPlan {
  struct Known {
    std::string reason;
    std::string op;  ///< If not empty, only faults that name this operator are the known one.
  };

  std::string model, target;
  Value task;  ///< What run_cell() takes.
  std::vector<Known> known = {};

  std::string name() const { return model + "/" + target; }
};

/// Throws UsageError, naming the line.
std::vector<CellPlan> read_suite(const std::filesystem::path& path);

/// The models and samples that the cells read.
std::vector<std::filesystem::path> list_input_files(const std::vector<CellPlan>& cells);

}  // namespace twinrun
