#include "check/model_file.h"

#include <algorithm>

#include "base/text.h"
#include "twinrun/error.h"

namespace twinrun {

std::string LoadedModel::framework() const {
  if (is_native()) return onnx ? "onnx" : "openvino";
  return python->framework();
}

ExecutablePtr LoadedModel::open(const BackendRegistry& registry, bool optimize) const {
  if (!is_native()) return python->runner();
  const Result<ExecutablePtr> loaded = registry.get_backend(!onnx).load_model({onnx, ir}, {optimize});
  if (loaded) return *loaded;
  throw UsageError(
      text("{} cannot load {}: {}", onnx ? "ONNX Runtime" : "OpenVINO", name, summarize_error(loaded.error().what())));
}

Value LoadedModel::contents() const {
  Value::List parts;
  if (ir) parts = {ir->xml().tensor(), ir->weights().tensor()};
  if (onnx) parts = {onnx->bytes().tensor()};
  for (const auto& [location, data] : onnx ? onnx->external_data() : std::map<std::string, Bytes>{})
    parts.emplace_back(data.tensor());
  return parts;
}

bool is_native_file(const Source& source) {
  const std::string name = lower_case(source.name);
  return source.key.empty() && (name.ends_with(".onnx") || name.ends_with(".xml"));
}

bool is_pretrained_model(const Source& source) {
  std::error_code error;
  return source.key.empty() &&
         (source.name.starts_with("hf:") || exists(std::filesystem::path(source.name) / "config.json", error));
}

LoadedModel read_model(const Source& source, const BackendRegistry& registry, OpenModelRequest settings) {
  const std::filesystem::path path = source.name;
  const std::string extension = lower_case(path.extension().string());
  if (source.key.empty() && !is_pretrained_model(source)) {
    if (extension == ".onnx") return {source.name, std::make_shared<onnx::Model>(path)};
    if (extension == ".xml") return {source.name, nullptr, ir::Model::read(path)};
    if (target_named(source.name) && !exists(path))
      throw UsageError(text("there is no file {0}. To convert to that target, use --as {0}", source.name));
    map_file(path);
    if (extension == ".safetensors")
      throw UsageError(text(
          "{} cannot run. A recording goes first, as the reference; saved tensors go to `twinrun diff`", source.name));
    if (std::ranges::count(split(".py .pt .pth .pt2 .json .pdmodel", ' '), extension) == 0) {
      throw UsageError(
          text("cannot tell what kind of model {} is. Its name must end in .py, .onnx, .pt, .pt2, .xml (OpenVINO), "
               ".json or .pdmodel (Paddle), "
               "or .safetensors (a recording)",
               source.name));
    }
  }
  source.key.empty() ? settings.path = source.name : settings.key = source.key;
  try {
    const PythonModel model(registry, std::move(settings));
    return {source.name, model.onnx(), nullptr, model};
  } catch (const ModelError& error) {
    throw UsageError(text("cannot load {}: {}", source.name, summarize_error(error.what())));
  }
}

}  // namespace twinrun
