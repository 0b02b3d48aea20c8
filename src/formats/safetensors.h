#pragma once

#include "formats/saved.h"

namespace twinrun {

struct Safetensors {
  SavedSet set;    ///< In place, and in the order of their names, as the format keeps no other.
  Value metadata;  ///< A map of text, or nothing.
};

/// Throws UsageError unless the tensors fill the file exactly, without overlap.
Safetensors read_safetensors(const Bytes& file);

/// Throws UsageError for a dtype that the format lacks.
void write_safetensors(const std::filesystem::path& path, std::vector<std::pair<std::string, Tensor>> tensors,
                       const Value& metadata);

}  // namespace twinrun
