#pragma once

#include "twinrun/report.h"

// Results as plain trees. JSON and the Python objects are both made from these, so they have the same keys.

namespace twinrun {

Value to_value(const Report& report);
Value to_value(const Comparison& comparison);

/// The inverse, also by way of JSON. A finding's inputs come back as their types and shapes alone.
/// Throws std::bad_variant_access for a tree of another kind.
Report report_from(const Value& value);

}  // namespace twinrun
