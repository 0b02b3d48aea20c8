#pragma once

#include "diagnose/locate.h"

namespace twinrun {

struct Reproduction {
  /// It is written here if this is new or empty, and otherwise in a new directory inside.
  std::filesystem::path directory;
  const Description& reference;
  double timeout;
  std::uint64_t seed;
};

/// Each writes a model with a script and a bug report, and runs that script. It sets the finding's `reproducer` only if
/// the script failed as it should. It returns true then, and also where the files cannot be written, which it notes.
bool write_smallest_case(const Reproduction& job, const Cause& cause, Finding& finding);
bool write_whole_model(const Reproduction& job, const Failure& failure, Finding& finding);
/// The same as a pytest file, which keeps the dtypes and strides of the inputs and poisons new tensors.
bool write_kernel_test(const Reproduction& job, const Failure& failure, Finding& finding);

}  // namespace twinrun
