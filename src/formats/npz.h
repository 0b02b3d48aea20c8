#pragma once

#include "formats/saved.h"

namespace twinrun {

/// Reads the arrays of a NumPy archive: in place where they are stored, and into memory where they are compressed.
/// An archive may expand to 256 MiB plus 100 times its size.
SavedSet read_npz(const Bytes& file);

}  // namespace twinrun
