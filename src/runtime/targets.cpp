#include "runtime/targets.h"

#include <algorithm>

#include "base/text.h"

namespace twinrun {

std::span<const Target> all_targets() {
  using enum Stage;
  using enum Target::Trait;
  static const std::vector<Target> table{
      {"script", "torch", capture, "", "", "torch"},
      {"trace", "torch", capture, "", "", "torch"},
      {"freeze", "torch", optimizer, "freeze:only", "torch.jit.optimize_for_inference", "torch", inference_only},
      {"freeze:only", "torch", optimizer, "script", "torch.jit.freeze", "torch", hidden},
      {"fx", "torch", capture, "", "", "torch"},
      {"export", "torch", capture, "", "", "torch"},
      {"compile", "torch", optimizer, "compile:aot_eager", "inductor", "torch c++"},
      {"compile:aot_eager", "torch", conversion, "compile:eager", "AOTAutograd", "torch", hidden},
      {"compile:eager", "torch", capture, "", "Dynamo", "torch", hidden},
      {"aoti", "torch", optimizer, "export", "inductor", "torch c++", own_random | inference_only},
      {"onnx", "torch", conversion, "export", "", "torch onnx onnxscript onnxruntime", own_random | native},
      {"onnx-legacy", "torch", conversion, "trace", "", "torch onnx onnxruntime", own_random | native},
      {"openvino", "torch", conversion, "trace", "", "torch openvino", own_random | native},
      {"static-runtime", "torch", runtime, "script", "", "torch libtorch", native},
      {"data-parallel-script", "torch", runtime, "script", "", "torch cuda", own_random},
      {"data-parallel-trace", "torch", runtime, "trace", "", "torch cuda", own_random},
      {"onnxruntime", "onnx", optimizer, "", "", "onnxruntime", own_random | native},
      {"openvino", "onnx", runtime, "", "", "onnxruntime openvino", own_random | native},
      {"paddle-static", "paddle", capture, "", "", "paddlepaddle"},
      {"paddle-inference", "paddle", optimizer, "paddle-inference:plain", "Paddle Inference's IR passes and oneDNN",
       "paddlepaddle", inference_only},
      {"paddle-inference:plain", "paddle", conversion, "paddle-static", "", "paddlepaddle", hidden},
      {"paddlefx", "paddle", capture, "", "", "paddlepaddle paddlefx"},
      {"mindspore-graph", "mindspore", optimizer, "mindspore-graph:O0", "jit_level O1", "mindspore",
       own_random | with_earlier},
      {"mindspore-graph:O0", "mindspore", capture, "", "", "mindspore", own_random | hidden},
  };
  return table;
}

std::optional<Target> target_named(std::string_view name, std::string_view framework) {
  for (const Target& target : all_targets()) {
    if (target.name == name && (framework.empty() || target.framework == framework)) return target;
  }
  std::optional<Target> target = name.starts_with("compile:") ? target_named("compile", framework) : std::nullopt;
  if (target) {
    target->name = name;
    target->pass = name.substr(name.find(':') + 1);
  }
  return target;
}

std::string target_names(std::string_view framework) {
  std::vector<std::string> names;
  for (const Target& target : all_targets()) {
    const bool is_selected = framework.empty() || target.framework == framework;
    if (is_selected && !target.is(Target::hidden) && std::ranges::count(names, target.name) == 0) {
      names.push_back(target.name);
    }
  }
  return join(names);
}

}  // namespace twinrun
