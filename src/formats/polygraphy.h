#pragma once

#include "formats/saved.h"

namespace twinrun {

/// Reads what Polygraphy's --save-inputs and --save-outputs write. Where there are several iterations or runners,
/// each is a group, by its number. Empty for JSON of another kind.
std::optional<SavedSet> read_polygraphy(const Bytes& file);

}  // namespace twinrun
