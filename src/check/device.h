#pragma once

#include "check/recording.h"

// A candidate that runs elsewhere: its inputs go out as files, and its outputs come back as files.

namespace twinrun {

/// Writes DIRECTORY/trial_N/input_K.npy and .raw for each trial that is one call, and returns how many there are.
/// Throws UsageError if the directory holds anything.
int write_inputs(const std::filesystem::path& recording, const std::filesystem::path& directory);

/// Answers each trial with the tensors under DIRECTORY/trial_N, in any format that diff() reads, but for files named
/// input_*. Raw files get the dtype and shape of the recorded outputs. It declines a trial that has none.
ExecutablePtr saved_outputs(const std::filesystem::path& recording, const std::filesystem::path& directory);

}  // namespace twinrun
