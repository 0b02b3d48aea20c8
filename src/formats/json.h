#pragma once

#include "base/files.h"
#include "twinrun/value.h"

namespace twinrun {

/// NaN and infinities, which JSON lacks, become the strings "nan", "inf" and "-inf". A tensor becomes its description.
std::string write_json(const Value& value, bool indented);

/// Reads the whole of what own() or map_file() gave. Throws UsageError, with the cause and its position.
Value read_json(const Bytes& file);

/// A number that write_json() wrote.
double json_number(const Value& value);

}  // namespace twinrun
