#include "formats/recording.h"

#include "base/text.h"
#include "formats/json.h"
#include "tensor/elements.h"

namespace twinrun {

bool is_recording(const std::filesystem::path& path) {
  try {
    return !read_safetensors(map_file(path)).metadata["twinrun"].is_none();
  } catch (const std::exception&) {
    return false;
  }
}

std::string RecordingWriter::add(std::string key, const Tensor& tensor) {
  for (auto [at, end] = places_.equal_range(tensor.data()); at != end; ++at) {
    if (identical(tensors_[at->second].second, tensor.as_real()) && !is_complex(tensor.dtype()))
      return tensors_[at->second].first;
  }
  // The format has no complex128, so every complex tensor is stored as its parts, and its key says so.
  if (is_complex(tensor.dtype())) key += ".complex";
  if (!is_complex(tensor.dtype())) places_.emplace(tensor.data(), tensors_.size());
  return tensors_.emplace_back(std::move(key), tensor.as_real()).first;
}

Value RecordingWriter::add_tree(const Value& tree, const std::string& prefix) {
  Value::List items;
  const auto inner = [&](const Value& item) { return add_tree(item, text("{}.{}", prefix, items.size())); };
  if (const auto* list = tree.get_if<Value::List>()) {
    for (const Value& item : *list) items.push_back(inner(item));
    return Value::map({{"list", items}});
  }
  if (const auto* map = tree.get_if<Value::Map>()) {
    for (const auto& [key, item] : map->entries) items.emplace_back(Value::List{key, inner(item)});
    return Value::map({{map->is_tuple ? "tuple" : "map", items}});
  }
  if (const auto* tensor = tree.get_if<Tensor>()) return Value::map({{"tensor", add(prefix, *tensor)}});
  if (tree.get_if<double>() != nullptr)
    return Value::map({{"float", add(prefix, scalar_to_tensor(tree).get<Tensor>())}});
  return Value::map({{"value", tree}});
}

void RecordingWriter::write(const std::filesystem::path& path, Value::Entries index) const {
  index.insert(index.begin(), {"format", recording_format});
  write_safetensors(path, tensors_, Value::map({{"twinrun", write_json(Value::map(std::move(index)), false)}}));
}

RecordingReader::RecordingReader(const Bytes& file) {
  const Safetensors content = read_safetensors(file);
  const auto* json = content.metadata["twinrun"].get_if<std::string>();
  if (json == nullptr)
    throw UsageError(
        "it holds tensors, but is not a recording. Make one with `twinrun record`, or compare it with `twinrun diff`");
  index_ = read_json(own(*json));
  if (const auto format = index_["format"].get<std::int64_t>(); format < 1 || format > recording_format) {
    throw UsageError(
        text("it is a recording in format {}, and this twinrun reads formats up to {}. Run `pip install -U twinrun`",
             format, recording_format));
  }
  for (const Saved& saved : content.set.tensors) tensors_[saved.name] = saved.load();
}

Tensor RecordingReader::tensor(const Value& key) const {
  const auto found = tensors_.find(key.get<std::string>());
  if (found == tensors_.end()) throw UsageError(text("it lacks its tensor \"{}\"", key.get<std::string>()));
  const Tensor& stored = found->second;
  if (!found->first.ends_with(".complex")) return stored;
  for (const DType dtype : {DType::complex32, DType::complex64, DType::complex128}) {
    if (real_part(dtype) != stored.dtype() || stored.rank() == 0 || stored.shape().back() != 2) continue;
    return {dtype,
            Shape(stored.shape().begin(), stored.shape().end() - 1),
            {},
            stored.data(),
            std::make_shared<Tensor>(stored)};
  }
  throw UsageError(text("its tensor \"{}\" does not hold complex numbers", found->first));
}

Value RecordingReader::tree(const Value& stored) const {
  if (!stored["tensor"].is_none()) return tensor(stored["tensor"]);
  if (!stored["float"].is_none()) {
    const Tensor number = tensor(stored["float"]);
    if (number.size() != 1) throw UsageError("a number is stored as several");
    return element_at(number.as_real(), 0);
  }
  if (const auto* items = stored["list"].get_if<Value::List>()) {
    Value::List list;
    for (const Value& item : *items) list.push_back(tree(item));
    return list;
  }
  if (stored["map"].is_none() && stored["tuple"].is_none()) return stored["value"];
  Value::Map map{{}, stored["map"].is_none()};
  for (const Value& entry : stored[map.is_tuple ? "tuple" : "map"].get<Value::List>()) {
    const auto& pair = entry.get<Value::List>();
    if (pair.size() != 2) throw UsageError("an entry of a map is not a key and a value");
    map.entries.emplace_back(pair[0].get<std::string>(), tree(pair[1]));
  }
  return map;
}

}  // namespace twinrun
