#pragma once

#include "report/matrix.h"
#include "runtime/environment.h"

namespace twinrun {

struct SuiteOptions {
  std::vector<std::string> filters = {};  ///< Names of cells, models or targets, or shell patterns for them.
  std::size_t jobs = 1;
  std::string scheduler = {};  ///< The address of a Dask scheduler, in place of local jobs.
  double worker_timeout = 60;  ///< The seconds for which its cluster may have no worker.
  bool restart = false;        ///< Ignore what an interrupted run left.
  std::function<void(const Cell&, std::size_t done, std::size_t all)> on_result = {};
};

/// Throws UsageError if the file cannot be read, a filter matches nothing or the cluster cannot run it.
Matrix run_suite(const std::filesystem::path& file, const Environment& environment, const SuiteOptions& options);

}  // namespace twinrun
