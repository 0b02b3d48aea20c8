#pragma once

#include "formats/saved.h"

namespace twinrun {

bool is_shard_index(const std::filesystem::path& path);
/// Whether its name or its header says that torch.save wrote it.
bool is_checkpoint(const std::filesystem::path& path);

/// Empty for a file of no known format. Throws UsageError, naming the file.
std::optional<SavedSet> read_saved_file(const std::filesystem::path& path, const CheckpointReader& checkpoints);

}  // namespace twinrun
