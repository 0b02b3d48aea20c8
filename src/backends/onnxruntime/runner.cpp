#include "backends/onnxruntime/runner.h"

#include <algorithm>

#include "backends/onnxruntime/requests.h"
#include "base/attempt.h"
#include "base/text.h"
#include "runtime/native_library.h"
#include "signature/binding.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using Names = std::vector<std::string>;

/// The rules inside the rule-based passes, which the runtime can switch off one by one but does not log.
constexpr std::string_view rewrite_rules =
    "EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination "
    "CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion "
    "GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion "
    "MatMul_BatchNormalization_Fusion LabelEncoderFusion ClipQuantRewrite ReluQuantRewrite";

/// With small pages, a third of the time that loading a model takes goes to page faults.
constexpr const char* huge_pages = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1";

constexpr std::string_view loader = R"py(import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{}


def run(inputs):
    session = onnxruntime.InferenceSession(str(HERE / "model.onnx"), options, providers=["CPUExecutionProvider"])
    feed = {{}}
    for port, k in zip(session.get_inputs(), [{}]):
        feed[port.name] = inputs[k].astype(np.float16) if port.type == "tensor(float16)" else inputs[k]
    return session.run(None, feed) + inputs
)py";

OrtOpenRequest create_open_request(const onnx::Model& model, bool optimizes, const Names& disabled = {}) {
  OrtOpenRequest request{.directory = model.directory(), .optimizes = optimizes, .disabled_passes = disabled};
  model.path().empty() ? void(request.bytes = model.bytes().tensor()) : void(request.path = model.path());
  return request;
}

class OnnxInterpreter : public GraphInterpreter {
 public:
  OnnxInterpreter(ServicePtr service, OnnxModelPtr source, const Binding& binding, double timeout)
      : model(std::move(source)),
        service_(std::move(service)),
        graph_(binding.bound(model->graph())),
        timeout_(timeout) {}

  const Graph& graph() const override { return graph_; }

  Value::List run_node(int node, const Value::List& inputs) override {
    if (graph_.nodes[node].op == "Identity") return inputs;
    Subgraph subgraph{{node}, {}, graph_.nodes[node].outputs, {}};
    // Without their names, most nodes are copies of a few, and share those few sessions. A seed is a session's state.
    const bool is_shared = !model->has_body(node) && graph_.nodes[node].attributes["seed"].is_none() &&
                           std::ranges::none_of(inputs, &Value::is_none);
    onnx::Model::Aliases aliases;
    const auto name_of = [&](int value_id) {
      const std::string& own = graph_.values[value_id].name;
      return is_shared ? aliases.try_emplace(own, text("v{}", aliases.size())).first->second : own;
    };
    Value::List given;
    Value::Entries feed;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      const int value_id = graph_.nodes[node].inputs[k];
      if (inputs[k].is_none() || std::ranges::count(subgraph.inputs, value_id) > 0) continue;
      subgraph.inputs.push_back(value_id);
      given.push_back(inputs[k]);
      feed.emplace_back(name_of(value_id), inputs[k]);
    }
    Names names;
    for (const int value_id : subgraph.outputs) names.push_back(name_of(value_id));
    const OrtOpenRequest session{.bytes = from_bytes(model->write(subgraph, given, false, aliases)),
                                 .directory = model->directory()};
    return send(*service_, OrtRunNodeRequest{session, {std::move(feed), std::move(names)}, is_shared}, timeout_);
  }

  OnnxModelPtr model;

 private:
  ServicePtr service_;
  Graph graph_;
  double timeout_;
};

}  // namespace

class OrtRunner : public DerivedRunner, public GraphSource, public PassControl, public ReproducerWriter {
 public:
  struct Setup {
    std::shared_ptr<OnnxRuntime> runtime;
    OnnxModelPtr model;
    Binding binding;
    bool optimize;
    Origin origin = {};
    Names disabled = {};
  };

  explicit OrtRunner(Setup setup)
      : DerivedRunner(setup.origin),
        setup_(std::move(setup)),
        description_(setup_.runtime->description()),
        session_(setup_.runtime->service_,
                 [this] { return create_open_request(*setup_.model, setup_.optimize, setup_.disabled); }) {
    description_.inputs = setup_.binding.specs();
    description_.stage = setup_.optimize ? Stage::optimizer : Stage::conversion;
    description_.precision = setup_.model->precision();
    description_.is_stateless = true;
    session_.timeout = setup_.runtime->timeout_;
  }

  /// A model that only the optimizer breaks does load: that is a fault to find, not unreadable input.
  void load() {
    try {
      session_.id();
    } catch (const ModelError&) {
      if (!setup_.optimize) throw;
      unoptimized()->load();
    }
  }

  const Description& description() const override { return description_; }

  void bind(const std::vector<InputSpec>& specs, const Inputs& example) override {
    const auto& path = setup_.model->path();
    setup_.binding.bind(specs, example, path.empty() ? "the ONNX model" : path.string());
    description_.inputs = setup_.binding.specs();
  }

  Outcome run(const Call& call) override {
    Value::Map outputs = setup_.model->graph().outputs.get<Value::Map>();
    Names names;
    for (const auto& entry : outputs.entries) names.push_back(entry.first);
    const Value::List results = session_.send(OrtRunRequest{setup_.binding.feed(call.inputs), names}, call.timeout);
    for (std::size_t k = 0; k < names.size(); ++k) outputs.entries[k].second = results.at(k);
    return {outputs};
  }

  InterpreterPtr create_interpreter(const Call& /*call*/, bool /*decomposes*/) override {
    if (!interpreter_) {
      interpreter_ =
          std::make_shared<OnnxInterpreter>(session_.service(), setup_.model, setup_.binding, session_.timeout);
    }
    return interpreter_;
  }

  void release_memory() override { session_.release(); }

  ExecutablePtr get_previous_stage() override {
    if (!setup_.optimize) return DerivedRunner::get_previous_stage();
    if (!unoptimized_) unoptimized_ = unoptimized();
    return unoptimized_;
  }

  Names list_passes() override {
    if (!setup_.optimize) return {};
    // The list does not depend on the model, and this one's optimization may be what crashes.
    Handle listing(session_.service(), [this] {
      const Subgraph through{{}, {0}, {0}, {}};
      return OrtOpenRequest{.bytes = from_bytes(setup_.model->write(through, {Tensor()}, false)),
                            .optimizes = true,
                            .lists_passes = true};
    });
    Names names = split(rewrite_rules, ' ');
    for (const std::string& name : listing.reply().items<std::string>()) {
      // Of the passes that are logged with their provider's name, some are switched off with it and some without.
      for (const std::string& form : {name.substr(0, name.find("_CPUExecutionProvider")), name}) {
        if (!std::ranges::contains(names, form)) names.push_back(form);
      }
    }
    return names;
  }

  ExecutablePtr disable_passes(const Names& passes) override {
    Setup setup = setup_;
    setup.disabled = passes;
    return std::make_shared<OrtRunner>(std::move(setup));
  }

  std::string describe_remedy(const Names& passes) override {
    if (passes.empty()) return "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL";
    return text(R"(options.add_session_config_entry("optimization.disable_specified_optimizers", "{}"))",
                join(passes, ";"));
  }

  ExecutablePtr compile_subgraph(const GraphInterpreter& interpreter, const Subgraph& subgraph,
                                 const Inputs& example) override {
    const OnnxModelPtr model = onnx_subgraph(interpreter, subgraph, example);
    if (!model) return DerivedRunner::compile_subgraph(interpreter, subgraph, example);
    return std::make_shared<OrtRunner>(
        Setup{setup_.runtime, model, Binding(model->inputs()), setup_.optimize, {}, setup_.disabled});
  }

  std::optional<SavedModel> save_model() override {
    // The loader feeds only the inputs that have no default.
    const auto has_default = [&](const InputSpec& spec) { return setup_.model->input_defaults().contains(spec.name); };
    if (!setup_.model->external_data().empty() || std::ranges::any_of(setup_.model->inputs(), has_default))
      return std::nullopt;
    return SavedModel{
        {{"model.onnx", std::string(setup_.model->bytes().view)}},
        text(loader, setup_.optimize ? "ORT_ENABLE_ALL" : "ORT_DISABLE_ALL", join(setup_.binding.sources())),
        setup_.runtime->python_};
  }

 private:
  std::shared_ptr<OrtRunner> unoptimized() const {
    Setup setup = setup_;
    setup.optimize = false;

    return std::make_shared<OrtRunner>(std::move(setup));
  }

  Setup setup_;
  Description description_;
  Handle session_;
  InterpreterPtr interpreter_;
  ExecutablePtr unoptimized_;
};

OnnxModelPtr onnx_subgraph(const GraphInterpreter& interpreter, const Subgraph& subgraph, const Inputs& example) {
  const auto* source = dynamic_cast<const OnnxInterpreter*>(&interpreter);
  if (source == nullptr) return nullptr;
  return std::make_shared<onnx::Model>(
      own(source->model->write(subgraph, Value::List(example.begin(), example.end()), true)), "",
      source->model->directory());
}

OnnxRuntime::OnnxRuntime(const Environment& environment, double timeout)
    : service_(make_runtime_worker(environment, {"onnxruntime", "TWINRUN_ONNXRUNTIME", "capi", "libonnxruntime.so"},
                                   {huge_pages})),
      python_(environment.python),
      timeout_(timeout) {}

const Description& OnnxRuntime::description() {
  if (!description_) {
    const RuntimeVersion about = send(*service_, AboutRequest{});
    description_ = native_description("onnxruntime", about.version, about.location);
  }
  return *description_;
}

void OnnxRuntime::open_ahead(const onnx::Model& plain, const onnx::Model& optimized) {
  if (plain.path().empty() || optimized.path().empty()) return;
  const OrtOpenAheadRequest request{{create_open_request(plain, false), create_open_request(optimized, true)}};
  std::ignore = try_run([&] { return send(*service_, request, timeout_); });
}

ExecutablePtr OnnxRuntime::create_executable(ModelArtifact artifact, ExecutionConfig config) {
  Binding binding(artifact.onnx->inputs());
  auto runner = std::make_shared<OrtRunner>(OrtRunner::Setup{
      shared_from_this(), std::move(artifact.onnx), std::move(binding), config.optimizes, std::move(artifact.origin)});
  runner->load();
  return runner;
}

}  // namespace twinrun
