// Feeds every parser of the project, for libFuzzer and for the tests that replay what it found.

#include "readers.h"

#include <ranges>

#include "check/recording.h"
#include "formats/ir_model.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/onnx_model.h"
#include "formats/onnx_tensor.h"
#include "formats/polygraphy.h"
#include "graph/use_def.h"
#include "suite/key_depth.h"

namespace twinrun {
namespace {

/// Reads every element, so that a view past its file is seen.
void touch(const Tensor& tensor) { measure(tensor, tensor.clone(), {}); }

void touch(const SavedSet& set) {
  for (const Saved& tensor : set.tensors) {
    try {
      touch(tensor.load());
    } catch (const OpaqueTensor& opaque) {
      touch(opaque.bytes.tensor());
    }
  }
}

Subgraph whole(const Graph& graph) {
  for (const ValueInfo& info : graph.values) {
    if (const auto* constant = info.constant.get_if<Tensor>()) touch(*constant);
  }
  const std::vector<int> outputs = result_value_ids(graph);
  return {UseDefIndex(graph).nodes_behind(outputs, [](int) { return false; }), graph.inputs, outputs, {}};
}

void read_recording(const Bytes& file) {
  const CheckOptions options;
  RecordedReference subject("fuzz", file, options);
  subject.create_plan(nullptr, {}, {});
  subject.find_constant_results();
  for (const int number : subject.trial_numbers()) {
    const std::shared_ptr<Baseline> baseline = subject.create_baseline(subject.trial(number)).value();
    for (const std::size_t result : baseline->list_compared_results()) {
      const ErrorBound& bound = baseline->get_estimator(std::nullopt).get_bound(result);
      bound.assess(cast(cast(bound.expected(), DType::int8), bound.expected().dtype()), {});
    }
  }
}

void read(char reader, const Bytes& file) {
  switch (reader) {
    case 'n':
      return touch(read_npy(file));
    case 'z':
      return touch(read_npz(file));
    case 's':
      return touch(read_safetensors(file).set);
    case 'p':
      return touch(read_polygraphy(file).value_or(SavedSet{}));
    case 't':
      return touch(onnx::TensorReader(file, "").read(file.view).tensor.value_or(Tensor()));
    case 'r':
      return read_recording(file);
    case 'k':
      find_deep_key(file.view);
      return;
    case 'x': {
      const ir::Model model(file, own(std::string(256, '\1')), "fuzz");
      model.cut(whole(model.graph()), Inputs(model.inputs().size()));
      return;
    }
    default: {
      const onnx::Model model(file, "", "");
      model.write(whole(model.graph()), Value::List(model.inputs().size(), Tensor()), true);
      whole(model.with_inputs(std::views::keys(model.input_defaults()) | std::ranges::to<std::vector>())->graph());
    }
  }
}

}  // namespace

bool read_any(std::string_view input) {
  if (input.empty()) return false;
  try {
    reading("fuzz", [&] { read(input[0], own(std::string(input.substr(1)))); });
    return true;
  } catch (const UsageError&) {
    return false;
  } catch (const Unavailable&) {
    return false;
  }
}

}  // namespace twinrun

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  twinrun::read_any({data, size});
  return 0;
}
