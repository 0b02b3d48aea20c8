#pragma once

#include "diagnose/locate.h"

namespace twinrun {

/// A finding, with what is needed to merge others into it and to reproduce it.
struct Record {
  Finding finding;
  Cause cause;
  Trial trial;
  ExecutablePtr runner;  ///< The variant of the candidate that showed it.
  double strength;
};

/// A record with all that its cause and its trial say. Its kind, severity and message are left to the caller.
Record record_of(Cause cause, const Trial& trial, ExecutablePtr runner, double strength);

/// Adds a record, or merges it into one of the same cause. `example_passes` tells a sequence of calls that fails
/// for a reason of its own from one that fails as the example did.
void merge(std::vector<Record>& records, Record fresh, bool example_passes);

}  // namespace twinrun
