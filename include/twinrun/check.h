#pragma once

#include "twinrun/language_model.h"
#include "twinrun/options.h"
#include "twinrun/report.h"
#include "twinrun/runner.h"

namespace twinrun {

struct Candidate {
  std::string name;
  ExecutablePtr runner;  ///< Null for one that could not be made.
  std::string why_not = {};
  /// It was converted as part of the check, so it is held to the reference's precision, whatever its graph holds.
  bool is_converted = false;
  bool is_available = true;             ///< False if what keeps it from running is a missing runtime or device.
  std::optional<DType> precision = {};  ///< What its runtime was told to compute in, whatever its graph holds.
};

/// Reads one sample when it is needed, so that samples are not all in memory at once.
using SampleLoader = std::function<Inputs()>;

struct Job {
  std::string reference_name;
  ExecutablePtr reference;
  std::vector<Candidate> candidates;
  /// Real inputs, all of which are tried. With none, they are generated from the reference's declared inputs.
  std::vector<Inputs> samples = {};
  /// The inputs' names and dynamic axes. If empty, those that the reference declares.
  std::vector<InputSpec> specs = {};
  /// Further samples, which come after `samples`.
  std::vector<SampleLoader> sample_loaders = {};
  /// If set, the trials are of generation, and there are no samples.
  std::optional<LanguageModel> language_model = {};
};

/// Finds out whether each candidate is the same as the reference; and if not, on which inputs and where.
/// Throws UsageError if the inputs or options do not fit the models.
Report check(const Job& job, const CheckOptions& options = {});

/// The same against a file that record() wrote, on the trials in it. Throws UsageError if it cannot be read.
Report check_recording(const std::filesystem::path& recording, const std::vector<Candidate>& candidates,
                       const CheckOptions& options = {});

/// Stores the job's trials with the reference's outputs and their error bounds, and returns how many there are.
/// The file is written whole or not at all, and only a recording is ever replaced.
int record(const Job& job, const std::filesystem::path& file, const CheckOptions& options = {});

inline Report check(ExecutablePtr reference, ExecutablePtr candidate, const Inputs& example,
                    const CheckOptions& options = {}) {
  return check({"reference", std::move(reference), {{"candidate", std::move(candidate)}}, {example}}, options);
}

}  // namespace twinrun
