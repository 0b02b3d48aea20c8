#pragma once

#include "runtime/environment.h"
#include "runtime/service.h"
#include "twinrun/check.h"
#include "twinrun/diff.h"

namespace twinrun {

/// A model as a user names it: a file, or an object that the Python host holds under a key.
struct Source {
  std::string name;  ///< The file's path, or what to call the object.
  std::string key = {};
};

/// Ends the name of a candidate that runs in the low precision which its runtime uses unless it is told otherwise.
inline constexpr std::string_view default_precision_suffix = " at its default precision";

/// A check as the command line, Python and a suite ask for it.
struct Request {
  Source reference;
  std::optional<Source> candidate = {};
  std::vector<std::string> targets = {};
  std::vector<std::filesystem::path> input_files = {};
  std::vector<Inputs> samples = {};  ///< Beside those in files.
  CheckOptions options = {};
  bool gradients = false;
  bool through = false;  ///< The host calls each model through a function of the user's.
  std::string device = {};
  std::vector<std::string> prompts = {};
  std::int64_t max_length = 0;  ///< See LanguageModel.
  bool trusts_remote_code = false;

  Environment environment = {};
  std::filesystem::path reference_python = {}, candidate_python = {};  ///< Empty for that environment's own.
  ServicePtr host = {};  ///< The Python host in this process, if there is one.

  /// Given a digest of all that the result depends on, once the models are loaded. A report that it returns is the
  /// answer.
  std::function<std::optional<Report>(const std::string&)> recall = {};
};

/// A reference whose runtime is missing makes the report inconclusive. Throws UsageError for what cannot be read.
Report check(const Request& request);

/// Records the request's reference. See the other record().
int record(const Request& request, const std::filesystem::path& file);

/// Reads PyTorch checkpoints in a Python worker, which starts when the first is met. `host` replaces that worker.
decltype(DiffOptions::read_checkpoint) checkpoint_reader(const Environment& environment, ServicePtr host = nullptr);

struct RuntimeStatus {
  std::string target, framework;
  std::string version;  ///< Empty if it cannot run.
  std::string location, why_not;
};

std::vector<RuntimeStatus> runtimes(const Environment& environment);

}  // namespace twinrun
