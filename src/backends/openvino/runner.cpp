#include "backends/openvino/runner.h"

#include <algorithm>
#include <deque>

#include "backends/openvino/requests.h"
#include "base/attempt.h"
#include "base/text.h"
#include "graph/use_def.h"
#include "runtime/native_library.h"
#include "signature/binding.h"
#include "tensor/digest.h"

namespace twinrun {
namespace {

constexpr std::string_view loader = R"py(sys.modules["openvino_telemetry"] = None
import openvino


def run(inputs):
    model = openvino.Core().compile_model(HERE / "{}", "{}", {{"INFERENCE_PRECISION_HINT": "{}"}})
    return list(model([inputs[k] for k in [{}]]).to_tuple()) + inputs
)py";

class IrInterpreter : public GraphInterpreter {
 public:
  IrInterpreter(std::shared_ptr<OpenVino> runtime, IrModelPtr source, Graph graph, double timeout)
      : model(std::move(source)),
        runtime_(std::move(runtime)),
        graph_(std::move(graph)),
        use_def_(graph_),
        timeout_(timeout) {}

  const Graph& graph() const override { return graph_; }

  Value::List run_node(int node, const Value::List& inputs) override {
    Subgraph subgraph{{node}, {}, graph_.nodes[node].outputs, {}};
    Inputs given;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      const int value_id = graph_.nodes[node].inputs[k];
      const auto* tensor = inputs[k].get_if<Tensor>();
      if (tensor == nullptr || std::ranges::count(subgraph.inputs, value_id) > 0) continue;
      // Many layers accept their weights and sizes only as constants.
      if (use_def_.is_data(value_id)) {
        subgraph.inputs.push_back(value_id);
        given.push_back(*tensor);
      } else {
        subgraph.constants[value_id] = *tensor;
      }
    }
    Value::List outputs;
    const auto session = compiled(model->cut(subgraph, given)).create_session(0, 0);
    for (const Leaf& leaf : flatten(get_or_throw(session->run(given, timeout_)).outputs)) outputs.push_back(leaf.value);
    return outputs;
  }

  IrModelPtr model;

 private:
  /// Compiling a node takes a hundred times as long as running it, and a search comes back to the same few.
  Executable& compiled(const IrModelPtr& node) {
    constexpr std::size_t max_cached = 64;
    const std::string key = digest(Value::List{node->xml().tensor(), node->weights().tensor()});
    const auto found = std::ranges::find(recent_, key, &decltype(recent_)::value_type::first);
    if (found != recent_.end()) return *found->second;
    if (recent_.size() == max_cached) recent_.pop_front();
    return *recent_.emplace_back(key, get_or_throw(runtime_->load_model({.ir = node}))).second;
  }

  std::deque<std::pair<std::string, ExecutablePtr>> recent_;
  std::shared_ptr<OpenVino> runtime_;
  Graph graph_;
  UseDefIndex use_def_;
  double timeout_;
};

}  // namespace

/// Runs a model in one of two formats. The pointer for the other is null.
class OpenVinoRunner : public DerivedRunner, public GraphSource, public ReproducerWriter {
 public:
  OpenVinoRunner(std::shared_ptr<OpenVino> runtime, IrModelPtr ir, OnnxModelPtr onnx, Origin origin)
      : DerivedRunner(std::move(origin)),
        runtime_(std::move(runtime)),
        ir_(std::move(ir)),
        onnx_(std::move(onnx)),
        binding_(ir_ ? ir_->inputs() : onnx_->inputs()),
        keeps_state_(ir_ && std::ranges::count(ir_->graph().nodes, "ReadValue", &Node::op) > 0),
        description_(runtime_->description()),
        session_(runtime_->service_, [this]() -> OpenVinoOpenRequest { return request(); }) {
    description_.inputs = binding_.specs();
    description_.stage = ir_ ? Stage::conversion : Stage::runtime;
    description_.precision = ir_ ? ir_->precision() : onnx_->precision();
    if (ir_ && std::ranges::any_of(ir_->graph().values, &ValueInfo::is_opaque)) description_.weight_bits = 4;
    session_.timeout = runtime_->timeout_;
    session_.id();
  }

  const Description& description() const override { return description_; }

  void bind(const std::vector<InputSpec>& specs, const Inputs& example) override {
    binding_.bind(specs, example, path().empty() ? "the OpenVINO model" : path().string());
    description_.inputs = binding_.specs();
    if (onnx_ && get_previous_stage()) get_previous_stage()->bind(specs, example);
  }

  Outcome run(const Call& call) override {
    Value::Map outputs = (ir_ ? ir_->graph() : onnx_->graph()).outputs.get<Value::Map>();
    const Value::List results =
        session_.send(OpenVinoRunRequest{binding_.feed(call.inputs), call.fresh && keeps_state_}, call.timeout);
    for (std::size_t k = 0; k < outputs.entries.size(); ++k) outputs.entries[k].second = results.at(k);
    return {outputs};
  }

  InterpreterPtr create_interpreter(const Call& call, bool fine) override {
    if (onnx_) {
      auto* plain = dynamic_cast<GraphSource*>(get_previous_stage().get());
      return plain != nullptr ? plain->create_interpreter(call, fine) : nullptr;
    }
    if (!interpreter_)
      interpreter_ = std::make_shared<IrInterpreter>(runtime_, ir_, binding_.bound(ir_->graph()), session_.timeout);
    return interpreter_;
  }

  ExecutablePtr compile_subgraph(const GraphInterpreter& interpreter, const Subgraph& subgraph,
                                 const Inputs& example) override {
    if (const auto* source = dynamic_cast<const IrInterpreter*>(&interpreter))
      return get_or_throw(runtime_->load_model({.ir = source->model->cut(subgraph, example)}));
    if (const OnnxModelPtr model = onnx_subgraph(interpreter, subgraph, example))
      return get_or_throw(runtime_->load_model({model}));
    return DerivedRunner::compile_subgraph(interpreter, subgraph, example);
  }

  std::optional<SavedModel> save_model() override {
    const char* file = ir_ ? "model.xml" : "model.onnx";
    SavedModel saved{{{file, std::string(bytes().view)}},
                     text(loader, file, runtime_->device_, type(), join(binding_.sources())),
                     runtime_->python_};
    if (ir_) saved.files["model.bin"] = ir_->weights().view;
    return saved;
  }

 private:
  const std::filesystem::path& path() const { return ir_ ? ir_->path() : onnx_->path(); }
  const Bytes& bytes() const { return ir_ ? ir_->xml() : onnx_->bytes(); }

  const char* type() const {
    if (runtime_->precision_ == DType::bfloat16) return "bf16";
    return runtime_->precision_ == DType::float16 ? "f16" : "f32";
  }

  OpenVinoOpenRequest request() const {
    if (!path().empty()) return {runtime_->device_, type(), path().string()};
    return {runtime_->device_, type(), std::nullopt, bytes().tensor(),
            ir_ ? std::optional(ir_->weights().tensor()) : std::nullopt};
  }

  std::shared_ptr<OpenVino> runtime_;
  IrModelPtr ir_;
  OnnxModelPtr onnx_;
  Binding binding_;
  bool keeps_state_;
  Description description_;
  Handle session_;
  InterpreterPtr interpreter_;
};

OpenVino::OpenVino(const Environment& environment, double timeout, std::string device, std::optional<DType> precision)
    : service_(make_runtime_worker(environment, {"openvino", "TWINRUN_OPENVINO", "libs", "libopenvino_c.so"})),
      python_(environment.python),
      device_(device.empty() ? "CPU" : std::move(device)),
      timeout_(timeout),
      precision_(precision) {
  std::ranges::transform(device_, device_.begin(), [](unsigned char c) { return std::toupper(c); });
}

const Description& OpenVino::description() {
  if (!description_) {
    const RuntimeVersion about = send(*service_, AboutRequest{device_});
    description_ = native_description("openvino", about.version, about.location);
    default_precision_ = dtype_named(about.default_precision);
  }
  return *description_;
}

ExecutablePtr OpenVino::create_executable(ModelArtifact artifact, ExecutionConfig config) {
  if (config.unoptimized) artifact.origin = {[unoptimized = std::move(config.unoptimized)] { return unoptimized; }};
  return std::make_shared<OpenVinoRunner>(shared_from_this(), std::move(artifact.ir), std::move(artifact.onnx),
                                          std::move(artifact.origin));
}

}  // namespace twinrun
