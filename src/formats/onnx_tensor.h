#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "base/files.h"
#include "twinrun/tensor.h"

namespace twinrun::onnx {

/// The dtype for a TensorProto.DataType, if there is one.
std::optional<DType> dtype_of(std::int64_t code);
int code_of(DType dtype);

struct StoredTensor {
  std::string name;
  std::optional<Tensor> tensor;  ///< Empty for strings and types narrower than a byte.
  std::optional<Bytes> external_data = {};
};

/// Reads the TensorProto messages of one file, in place where their data is raw.
class TensorReader {
 public:
  /// External data may come only from inside `directory`, and from nowhere if that is empty. Where `path`, the
  /// file's own, is a symbolic link, a link in `directory` may also lead into the directory of that link's target.
  TensorReader(Bytes file, std::filesystem::path directory, std::filesystem::path path = {})
      : file_(std::move(file)), directory_(std::move(directory)), path_(std::move(path)) {}

  StoredTensor read(std::string_view message);

  /// The files of external data that have been read, by their locations.
  const std::map<std::string, Bytes>& external_files() const { return mapped_; }

 private:
  std::filesystem::path resolve_location(const std::string& location) const;
  Bytes external(const std::map<std::string, std::string>& entries);

  Bytes file_;
  std::filesystem::path directory_, path_;
  std::map<std::string, Bytes> mapped_;
};

std::string write_tensor(std::string_view name, const Tensor& tensor);
/// A TensorProto that holds `data` itself, in place of its external data.
std::string inline_external_data(std::string_view message, std::string_view data);

}  // namespace twinrun::onnx
