#pragma once

#include <filesystem>
#include <functional>

#include "base/files.h"
#include "twinrun/error.h"
#include "twinrun/value.h"

namespace twinrun {

/// A tensor in a file. It is decoded only when it is asked for, so that a whole set need not fit in memory.
struct Saved {
  std::string name;
  std::function<Tensor()> load;  ///< Throws UsageError.
  std::string group = {};        ///< The directory, file or iteration that it is in, where there are several.
  std::string alias = {};        ///< Its file's name, where it has another of its own.
  bool is_raw = false;           ///< It loads as bytes, which typed() gives a meaning.
  bool is_input = false;         ///< It is among the inputs of an ONNX test data set.

  std::string full_name() const { return group.empty() ? name : group + "/" + name; }
};

inline Saved saved(std::string name, Tensor tensor) {
  return {std::move(name), [tensor = std::move(tensor)] { return tensor; }};
}

/// What loading a tensor throws if its type has no DType, as strings and 4-bit floats have none.
struct OpaqueTensor : UsageError {
  OpaqueTensor(const std::string& message, std::string type_and_shape, Bytes content)
      : UsageError(message), type(std::move(type_and_shape)), bytes(std::move(content)) {}
  std::string type;  ///< With its shape.
  Bytes bytes;
};

/// A file under a directory from which no tensor was read.
struct SkippedFile {
  std::filesystem::path path;
  std::string name;        ///< Relative to the directory.
  std::string error = {};  ///< Empty unless its name says that it holds tensors.
};

struct SavedSet {
  std::vector<Saved> tensors;
  bool is_named = true;  ///< False for a file of one tensor that has only the file's name.
  std::vector<SkippedFile> skipped = {};
  std::filesystem::path file = {};  ///< Empty for a whole directory.
};

/// Reads what torch.save wrote, which only PyTorch can. Gives a tree of tensors.
using CheckpointReader = std::function<Value(const std::filesystem::path&)>;

/// The tensors in a file or under a directory, in the order they were saved. Throws UsageError, naming the file.
SavedSet open_saved(const std::filesystem::path& path, const CheckpointReader& checkpoints = {});

/// The same with a set for each file, in which tensors keep the names that they were saved under.
std::vector<SavedSet> open_saved_files(const std::filesystem::path& path, const CheckpointReader& checkpoints = {});

/// Raw bytes as a tensor. Throws UsageError, naming `what`, if their number does not fit.
Tensor typed(const Tensor& bytes, DType dtype, const std::optional<Shape>& shape, const std::string& what);

/// Calls `read`, and names the file in whatever it throws about the content.
template <class Read>
auto reading(const std::filesystem::path& path, const Read& read) {
  try {
    return read();
  } catch (const OpaqueTensor& error) {
    throw OpaqueTensor("cannot read " + path.string() + ": " + error.what(), error.type, error.bytes);
  } catch (const UsageError& error) {
    throw UsageError("cannot read " + path.string() + ": " + error.what());
  } catch (const std::bad_variant_access&) {
    throw UsageError("cannot read " + path.string() + ": an entry of its JSON is missing or of the wrong type");
  }
}

}  // namespace twinrun
