#include "backends/python/runner.h"

#include "backends/python/interpreter.h"
#include "backends/static_runtime/runner.h"
#include "base/attempt.h"
#include "base/text.h"
#include "graph/literal_source.h"
#include "tensor/layout.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using HandlePtr = std::shared_ptr<Handle>;

/// An object that the host makes from another.
template <class Request>
HandlePtr derive(const HandlePtr& parent, Request request) {
  return std::make_shared<Handle>(parent->service(), [parent, request = std::move(request)] {
    Request complete = request;
    complete.parent = parent->id();
    return complete;
  });
}

std::vector<InputSpec> read_specs(const std::vector<PythonInput>& inputs) {
  std::vector<InputSpec> specs;
  for (const PythonInput& input : inputs) {
    InputSpec& spec = specs.emplace_back(input.name, dtype_named(input.dtype));
    if (input.axes) spec.axes.emplace();
    for (const PythonAxis& axis : input.axes.value_or({}))
      spec.axes->push_back({axis.size, axis.name, axis.minimum, axis.maximum});
  }
  return specs;
}

/// A worker gets packed copies, so the strides of each input, and its offset from an aligned address, go beside it.
Value describe_layout(const Tensor& input) {
  if (input.is_contiguous()) return {};
  const auto size = static_cast<std::int64_t>(item_size(input.dtype()));
  Value::List strides;
  for (const std::int64_t stride : input.strides()) {
    if (stride < 0 || stride % size != 0) return {};
    strides.emplace_back(stride / size);
  }
  return Value::List{strides, static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(input.data()) % 16) / size};
}

PythonCall describe_call(const Call& call) {
  Value::List layouts;
  for (const Tensor& input : call.inputs) layouts.push_back(describe_layout(input));
  return {call.inputs, layouts, framework_seed(call.seed), call.fresh, call.sample};
}

OnnxModelPtr onnx_in(const PythonDescription& model) {
  if (!model.onnx) return nullptr;
  return std::make_shared<onnx::Model>(Bytes{model.onnx->bytes(), std::make_shared<Tensor>(*model.onnx)}, "",
                                       model.directory);
}

/// A model together with a way to convert it.
struct Conversion {
  BackendRegistry registry;
  HandlePtr source;
  Target target;
  std::optional<Inputs> example;

  ExecutablePtr run() const;
  std::vector<ModuleCall> parts(const Call& call) const;

  Origin origin(const HandlePtr& converted) const {
    // The handle owns the directory that the model's files are in.
    return {[*this, converted] { return run_earlier(); }, std::bind_front(&Conversion::run_on_subgraph, *this)};
  }

  ExecutablePtr run_earlier() const {
    const std::optional<Target> earlier = target_named(target.earlier);
    return earlier ? Conversion{registry, source, *earlier, example}.run() : nullptr;
  }

  ExecutablePtr run_on_subgraph(const GraphInterpreter& interpreter, const Subgraph& subgraph,
                                const Inputs& inputs) const {
    const auto* recorded = dynamic_cast<const PythonInterpreter*>(&interpreter);
    if (recorded == nullptr || !recorded->can_replay() || recorded->handle()->service() != registry.host)
      return nullptr;
    Value::List constants;
    for (const auto& [value_id, value] : subgraph.constants) constants.emplace_back(Value::List{value_id, value});
    const HandlePtr part =
        derive(recorded->handle(), CutRequest{subgraph.nodes, subgraph.inputs, subgraph.outputs, constants, inputs});
    return Conversion{registry, part, target, std::nullopt}.run();
  }
};

class PythonRunner : public DerivedRunner,
                     public GraphSource,
                     public BranchSource,
                     public LiteralSource,
                     public Float64Source,
                     public VariantSource,
                     public ModuleSource,
                     public ReproducerWriter {
 public:
  PythonRunner(HandlePtr handle, std::optional<Conversion> conversion)
      : DerivedRunner(conversion ? conversion->origin(handle) : Origin{}),
        handle_(std::move(handle)),
        conversion_(std::move(conversion)) {
    const auto about = read_as<PythonDescription>(handle_->reply());
    description_ = {.runtime = about.runtime,
                    .version = about.version,
                    .location = about.location,
                    .inputs = read_specs(about.inputs),
                    .flat_outputs = about.flat_outputs,
                    .shares_random_state = about.shares_random_state,
                    .training = about.training,
                    .precision = dtype_named(about.precision),
                    .notes = about.notes,
                    .accepts_strides = !conversion_ && about.accepts_strides,
                    .state_names = about.state_names,
                    .random_state_remedy = about.random_state_remedy,
                    .weight_bits = about.weight_bits};
    if (!conversion_) return;
    description_.stage = conversion_->target.stage;
    description_.pass = conversion_->target.pass;
    description_.shares_random_state = !conversion_->target.is(Target::own_random);
  }

  const Description& description() const override { return description_; }

  Outcome run(const Call& call) override {
    const PythonOutcome reply = handle_->send(RunRequest{describe_call(call)}, call.timeout);
    return {reply.outputs,           reply.inputs,   reply.earlier,     reply.state,
            reply.has_changed_state, reply.fallback, reply.memory_error};
  }

  ExecutablePtr create_float64_model() override {
    const HandlePtr twin = derive(handle_, Float64Request{});
    return twin->reply().is_none() ? nullptr : std::make_shared<PythonRunner>(twin, std::nullopt);
  }

  InterpreterPtr create_interpreter(const Call& call, bool fine) override {
    const HandlePtr recording = derive(handle_, RecordRequest{describe_call(call), fine});
    recording->timeout = call.timeout;
    return recording->reply().is_none() ? nullptr : std::make_shared<PythonInterpreter>(recording, call.timeout);
  }

  std::vector<Branch> list_branches(const Call& call) override {
    return handle_->send(ListBranchesRequest{describe_call(call)}, call.timeout);
  }

  std::vector<double> list_literals() override { return handle_->send(ListLiteralsRequest{}); }

  Value invert_branch(const Call& call, const std::string& source) override {
    return handle_->send(InvertBranchRequest{describe_call(call), source}, call.timeout);
  }

  std::vector<ExecutablePtr> list_variants() override {
    return conversion_ && conversion_->target.is(Target::with_earlier) ? std::vector{get_previous_stage()}
                                                                       : std::vector<ExecutablePtr>{};
  }

  std::vector<ModuleCall> list_module_calls(const Call& call) override {
    return conversion_ ? conversion_->parts(call) : std::vector<ModuleCall>{};
  }

  std::optional<SavedModel> save_model() override {
    const std::optional<PythonSavedModel> saved = handle_->send(SaveRequest{});
    if (!saved) return std::nullopt;
    SavedModel result{{}, saved->loader, saved->python};
    for (const auto& [name, content] : saved->files) result.files[name] = content.bytes();
    return result;
  }

 private:
  HandlePtr handle_;
  std::optional<Conversion> conversion_;
  Description description_;
};

ExecutablePtr Conversion::run() const {
  const bool is_openvino = target.name == "openvino";
  // Converting takes long, so what would be missing afterwards is looked for first.
  if (is_openvino) registry.openvino->description();
  if (target.name == "static-runtime") send(*registry.libtorch, AboutRequest{});
  const bool is_native = target.is(Target::native);
  const HandlePtr converted =
      derive(source, ConvertRequest{std::string(target.name), example, is_native ? "" : registry.device});
  converted->timeout = registry.timeout;
  const auto reply = read_as<PythonDescription>(converted->reply());
  try {
    if (OnnxModelPtr model = onnx_in(reply))
      return get_or_throw(registry.onnxruntime->load_model({.onnx = std::move(model), .origin = origin(converted)}));
    if (is_openvino)
      return get_or_throw(
          registry.openvino->load_model({.ir = ir::Model::read(reply.path), .origin = origin(converted)}));
  } catch (const UsageError& error) {
    throw ModelError(ModelError::Kind::raised, error.what());  // The converter wrote this file, not the user.
  }
  if (is_native) return open_static_runtime(registry.libtorch, reply.static_model, origin(converted), registry.timeout);
  return std::make_shared<PythonRunner>(converted, *this);
}

std::vector<ModuleCall> Conversion::parts(const Call& call) const {
  const HandlePtr calls = derive(source, LayerCallsRequest{describe_call(call)});
  calls->timeout = call.timeout;
  std::vector<ModuleCall> found;
  for (const PythonLayerCall& entry : read_as<LayerCallsRequest::Reply>(calls->reply()).value_or({})) {
    const auto make = [*this, calls, number = found.size()] {
      const HandlePtr layer = derive(calls, LayerRequest{number});
      const Inputs inputs = layer->send(ExampleTensorsRequest{});
      return ModuleCall::Sides{std::make_shared<PythonRunner>(layer, std::nullopt),
                               Conversion{registry, layer, target, std::nullopt}.run(), inputs};
    };
    found.push_back({{entry.op, "", "", entry.module, entry.source}, entry.parent, make});
  }
  return found;
}

}  // namespace

PythonModel::PythonModel(BackendRegistry registry, OpenModelRequest request)
    : registry_(std::move(registry)),
      handle_(std::make_shared<Handle>(registry_.host, [request = std::move(request)] { return request; })),
      description_(read_as<PythonDescription>(handle_->reply())) {}

OnnxModelPtr PythonModel::onnx() const { return onnx_in(description_); }

ExecutablePtr PythonModel::runner() const { return std::make_shared<PythonRunner>(handle_, std::nullopt); }

std::optional<Example> example_in(Service& host) {
  const std::optional<PythonExample> example = send(host, ExampleRequest{});
  if (!example) return std::nullopt;
  Inputs inputs = example->inputs;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    Shape strides = example->strides.at(k);
    for (std::int64_t& stride : strides) stride *= static_cast<std::int64_t>(item_size(inputs[k].dtype()));
    if (strides != inputs[k].strides())
      inputs[k] = match_layout(inputs[k], Tensor(inputs[k].dtype(), inputs[k].shape(), strides, nullptr, nullptr));
  }
  return Example{read_specs(example->specs), inputs, example->infers_axes,
                 example->language_model.transform([](const PythonLanguageModel& model) {
                   return LanguageModel{model.vocabulary_size, model.position_count, model.boundaries, model.prompts};
                 })};
}

ExecutablePtr PythonModel::convert(const Target& target, const std::optional<Inputs>& example) const {
  return Conversion{registry_, handle_, target, example}.run();
}

}  // namespace twinrun
