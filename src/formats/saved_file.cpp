#include "formats/saved_file.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/file_kind.h"
#include "formats/json.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/onnx_tensor.h"
#include "formats/polygraphy.h"
#include "formats/safetensors.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

std::string extension_of(const fs::path& path) { return lower_case(path.extension()); }

bool is_raw(const fs::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".bin" || extension == ".raw" || extension == ".dat";
}

SavedSet read_checkpoint(const fs::path& path, const CheckpointReader& reader) {
  if (!reader) throw UsageError("a PyTorch checkpoint cannot be read here");
  SavedSet set;
  for (const Leaf& leaf : flatten(reader(path))) {
    Value value = scalar_to_tensor(leaf.value);
    if (const auto* word = value.get_if<std::string>()) value = from_bytes(*word);
    if (value.is_none()) continue;
    set.is_named = !leaf.path.empty();
    set.tensors.push_back(saved(set.is_named ? plain_name(leaf.path) : path.stem().string(), value.get<Tensor>()));
  }
  return set;
}

/// The shards that an index lists, each checked against it.
SavedSet read_index(const fs::path& path, const Bytes& file) {
  const Value index = read_json(file);
  std::set<std::string> shards;
  std::set<std::string> missing;
  for (const auto& [name, shard] : index["weight_map"].get<Value::Map>().entries) {
    shards.insert(shard.get<std::string>());
    missing.insert(name);
  }
  SavedSet set;
  for (const std::string& shard : shards) {
    // By name alone, since a model hub's cache holds each shard behind a link.
    if (shard != fs::path(shard).filename() || extension_of(shard) != ".safetensors") {
      throw UsageError(text("it lists \"{}\", which is not a safetensors file in its directory", shard));
    }
    for (Saved& tensor : open_saved(path.parent_path() / shard).tensors) {
      missing.erase(tensor.name);
      set.tensors.push_back(std::move(tensor));
    }
  }
  if (!missing.empty()) throw UsageError(text("it lists \"{}\", which none of its shards holds", *missing.begin()));
  std::ranges::sort(set.tensors, comes_first, &Saved::name);
  return set;
}

SavedSet read_proto(const fs::path& path, const Bytes& file) {
  const std::string stem = path.stem();
  const onnx::StoredTensor stored = onnx::TensorReader(file, fs::absolute(path).parent_path(), path).read(file.view);
  if (!stored.tensor) throw UsageError("it is not an ONNX TensorProto of numbers");
  Saved tensor = saved(stored.name.empty() ? stem : stored.name, *stored.tensor);
  tensor.alias = stem;
  tensor.is_input = stem.starts_with("input_");
  return {{tensor}, false};
}

std::optional<SavedSet> read_file(const fs::path& path, const CheckpointReader& checkpoints) {
  const std::string extension = extension_of(path);
  if (is_checkpoint(path)) {
    map_file(path);
    return reading(path, [&] { return read_checkpoint(path, checkpoints); });
  }
  // These two are mapped when they are used, as a directory can hold more files than a process can map.
  if (extension == ".npy") {
    const auto load = [path] { return reading(path, [file = map_file(path)] { return read_npy(file); }); };
    return SavedSet{{{path.stem(), load}}, false};
  }
  if (is_raw(path)) {
    const auto load = [path] {
      std::error_code ignored;
      return (fs::is_empty(path, ignored) ? Bytes() : map_file(path)).tensor();
    };
    return SavedSet{{{.name = path.stem(), .load = load, .is_raw = true}}, false};
  }
  if (extension != ".npz" && extension != ".safetensors" && extension != ".pb" && extension != ".json")
    return std::nullopt;
  const Bytes file = map_file(path);
  std::optional<SavedSet> set = reading(path, [&]() -> std::optional<SavedSet> {
    if (extension == ".npz") return read_npz(file);
    if (extension == ".safetensors") return read_safetensors(file).set;
    if (extension == ".pb") return read_proto(path, file);
    return is_shard_index(path) ? read_index(path, file) : read_polygraphy(file);
  });
  if (!set) return set;
  for (Saved& tensor : set->tensors)
    tensor.load = [path, load = std::move(tensor.load)] { return reading(path, load); };
  return set;
}

/// A set that holds its file keeps that file's pages in memory, and a directory can hold any number of files. So a
/// file is opened again for each tensor, where that costs little.
bool is_cheap_to_reopen(const fs::path& path, std::size_t tensor_count) {
  const std::string extension = extension_of(path);
  if (extension == ".npz" || extension == ".safetensors" || extension == ".pb") return tensor_count <= 256;
  const bool is_parsed_whole = is_checkpoint(path) || (extension == ".json" && !is_shard_index(path));
  std::error_code ignored;
  return is_parsed_whole && tensor_count <= 8 && fs::file_size(path, ignored) <= (8 << 20);
}

}  // namespace

bool is_shard_index(const fs::path& path) { return lower_case(path).ends_with(".safetensors.index.json"); }

bool is_checkpoint(const fs::path& path) {
  const std::string extension = extension_of(path);
  if (extension != ".bin") return extension == ".pt" || extension == ".pth" || extension == ".ckpt";
  if (path.filename().string().starts_with("pytorch_model")) return true;
  const std::string head = read_file_head(path);
  return head.starts_with("PK\3\4") && head.contains("data.pkl");
}

std::optional<SavedSet> read_saved_file(const fs::path& path, const CheckpointReader& checkpoints) {
  std::optional<SavedSet> set = read_file(path, checkpoints);
  if (!set) return set;
  set->file = path;
  if (!is_cheap_to_reopen(path, set->tensors.size())) return set;
  for (std::size_t index = 0; index < set->tensors.size(); ++index) {
    set->tensors[index].load = [path, checkpoints, index, name = set->tensors[index].name] {
      const std::vector<Saved> tensors = read_file(path, checkpoints).value_or(SavedSet{}).tensors;
      if (index >= tensors.size() || tensors[index].name != name)
        throw UsageError(text("cannot read {}: it changed while it was being read", path.string()));
      return tensors[index].load();
    };
  }
  return set;
}

Tensor typed(const Tensor& bytes, DType dtype, const std::optional<Shape>& shape, const std::string& what) {
  const Shape sizes = shape.value_or(Shape{bytes.size() / static_cast<std::int64_t>(item_size(dtype))});
  Tensor tensor(dtype, sizes, {}, bytes.data(), std::make_shared<Tensor>(bytes));
  if (tensor.byte_size() != bytes.byte_size()) {
    throw UsageError(text("\"{}\" holds {} bytes, but {} takes {}. Check its dtype and shape", what, bytes.size(),
                          describe(tensor), tensor.byte_size()));
  }
  return tensor;
}

}  // namespace twinrun
