#pragma once

#include <filesystem>
#include <string>

namespace twinrun {

/// The first 64 KiB of a regular file. Empty if it has none or cannot be read.
std::string read_file_head(const std::filesystem::path& path);

/// Whether a file is, or may be, a model, its weights or saved tensors. Any binary file may be, as ONNX external data
/// has neither a header nor an extension of its own.
bool may_hold_model(const std::filesystem::path& path);

}  // namespace twinrun
