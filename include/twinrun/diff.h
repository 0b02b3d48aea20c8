#pragma once

#include <filesystem>
#include <functional>

#include "twinrun/options.h"
#include "twinrun/report.h"

namespace twinrun {

struct DiffOptions {
  Tolerances rtol = {}, atol = {};  ///< By default, those of compare().
  bool equal_nan = false;
  bool check_dtype = true;
  bool by_value = false;            ///< Pair what names leave unpaired by its values, in any order of axes.
  std::optional<DType> dtype = {};  ///< Of raw files.
  std::optional<Shape> shape = {};  ///< Of raw files. By default, that of the tensor on the other side.
  /// Loads what torch.save wrote, as a tree of tensors. Two threads may call it at once.
  std::function<Value(const std::filesystem::path&)> read_checkpoint = {};
};

/// Compares two files or directories of saved tensors. Throws UsageError if one cannot be read.
Report diff(const std::filesystem::path& expected, const std::filesystem::path& actual,
            const DiffOptions& options = {});

}  // namespace twinrun
