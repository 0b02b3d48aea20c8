#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "twinrun/tensor.h"

namespace twinrun {

/// Bytes together with what keeps them alive.
struct Bytes {
  /// own() and map_file() leave this many readable bytes after the end, for vector code that reads ahead.
  static constexpr std::size_t padding = 64;

  std::string_view view;
  std::shared_ptr<const void> owner;

  Tensor tensor() const { return {DType::uint8, {std::ssize(view)}, {}, view.data(), owner}; }
};

Bytes own(std::string content);

/// Maps a file into memory. Throws UsageError, naming the file, if it cannot be read.
Bytes map_file(const std::filesystem::path& path);
/// The threads that share out a file's tensors, and those that share one tensor. Each holds a window of the file.
inline constexpr std::size_t max_readers = 4;
/// Whether an address lies in a file that map_file() has mapped.
bool is_mapped(const void* address);
/// Maps the pages under part of such a file in one step, which is faster than a fault for each.
void load_pages(const void* start, std::size_t size);
/// Says that they have been read. Once a file has 16 MiB of such pages, they leave this process's memory, until they
/// are read again. Any other memory is left alone.
void release_pages(const void* start, std::size_t size);

/// The descriptor that `path` names, as /dev/fd/3 does, or the standard stream that is redirected to that file.
std::optional<int> find_stream(const std::filesystem::path& path);

/// Replaces a file's content in one step: a reader, or a failure, never leaves part of it. A path that names one of
/// this process's streams is written through that stream, after what it already holds.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> parts);
inline void write_file(const std::filesystem::path& path, std::string_view content) { write_file(path, {&content, 1}); }

/// Throws UsageError if it cannot.
void create_output_directory(const std::filesystem::path& directory);

}  // namespace twinrun
