#pragma once

#include "runtime/environment.h"
#include "runtime/service.h"

namespace twinrun {

/// Runs one check of a suite in a process of its own, and never throws for what happens there.
///
/// `task` is {directory, reference, candidate, settings, timeout}. A result is kept in the directory `progress` under a
/// digest of all that it depends on, and is taken from there if it is found. Returns JSON of
/// {report, resumed, seconds}, or of {error, seconds}.
std::string run_cell(const Environment& environment, const Value& task, const std::filesystem::path& progress);

/// What that process serves.
ServicePtr make_cell_service(Environment environment);

}  // namespace twinrun
