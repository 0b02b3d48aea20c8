#pragma once

#include "formats/saved.h"
#include "twinrun/report.h"
#include "twinrun/runner.h"

namespace twinrun {

/// The inputs that a sample gives values for.
struct SampleSignature {
  std::vector<InputSpec> specs;                 ///< With none, each group of tensors is a sample.
  std::map<std::string, Shape> shapes = {};     ///< Of raw files, which otherwise get the shape of their input.
  std::map<std::string, Tensor> defaults = {};  ///< For the inputs that a sample may omit.
};

/// A loader for each sample in files or directories, which gives its tensors in the order of the specs. One file may
/// hold a sample or several, or several files one. No tensor is held until its loader is called.
/// What is no input goes into `unused`. Throws UsageError if that could be a sample, or if a sample lacks an input.
std::vector<std::function<Inputs()>> read_samples(const std::vector<std::filesystem::path>& files,
                                                  const SampleSignature& signature, const CheckpointReader& checkpoints,
                                                  std::vector<NotRun>& unused);

/// The names of the tensors in those files.
std::vector<std::string> list_tensor_names(const std::vector<std::filesystem::path>& files,
                                           const CheckpointReader& checkpoints);

}  // namespace twinrun
