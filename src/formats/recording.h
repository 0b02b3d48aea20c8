#pragma once

#include <map>

#include "formats/safetensors.h"

// The container of a recording. docs/recordings.md describes what is in it.

namespace twinrun {

inline constexpr std::int64_t recording_format = 2;

/// Whether a file says that it is a recording, of any version.
bool is_recording(const std::filesystem::path& path);

class RecordingWriter {
 public:
  /// Stores a tensor and returns its key. One that is already stored keeps the key it has.
  std::string add(std::string key, const Tensor& tensor);
  /// A tree as JSON can hold it, with its tensors and floats stored under keys that start with `prefix`.
  Value add_tree(const Value& tree, const std::string& prefix);

  void write(const std::filesystem::path& path, Value::Entries index) const;

 private:
  std::vector<std::pair<std::string, Tensor>> tensors_;
  std::multimap<const std::byte*, std::size_t> places_;
};

/// Each method throws UsageError, or std::bad_variant_access, where the file is damaged: call them inside reading().
class RecordingReader {
 public:
  explicit RecordingReader(const Bytes& file);

  const Value& index() const { return index_; }
  Tensor tensor(const Value& key) const;
  Value tree(const Value& stored) const;

 private:
  Value index_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace twinrun
