#include "service.h"

#include <ATen/Context.h>
#include <torch/csrc/jit/ir/irparser.h>
#include <torch/csrc/jit/passes/freeze_module.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/static/impl.h>
#include <torch/csrc/jit/runtime/static/memory_planner.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/version.h>

#include <algorithm>
#include <sstream>

#include "base/text.h"
#include "tensor/elements.h"

namespace twinrun::libtorch {
namespace {

namespace jit = torch::jit;

std::unique_ptr<jit::StaticModule> static_module(const Script& script, const jit::StaticModuleOptions& options,
                                                 Arguments sample = {}) {
  if (script.module()) return std::make_unique<jit::StaticModule>(*script.module(), false, options, std::move(sample));
  return std::make_unique<jit::StaticModule>(script.graph()->copy(), options, std::move(sample));
}

bool holds(const jit::Block& block, const std::string& kind) {
  return std::any_of(block.nodes().begin(), block.nodes().end(), [&](const jit::Node* node) {
    return node->kind().toQualString() == kind ||
           std::ranges::any_of(node->blocks(), [&](const jit::Block* inner) { return holds(*inner, kind); });
  });
}

/// The tensors that a graph makes and does not return.
std::int64_t planned_values(const jit::Graph& graph) {
  std::int64_t count = 0;
  for (const jit::Node* node : graph.nodes()) {
    for (const jit::Value* value : node->outputs()) {
      const auto is_work = [](const jit::Use& use) {
        return use.user->kind() != c10::prim::Return && use.user->kind() != c10::prim::TupleConstruct;
      };
      const bool is_inner = node->kind() != c10::prim::Constant && value->type()->kind() == c10::TypeKind::TensorType &&
                            std::ranges::any_of(value->uses(), is_work);
      count += is_inner || !node->blocks().empty() ? 1 : 0;
    }
  }
  return count;
}

Model model_from(const StaticModel& request) {
  std::istringstream file(std::string(request.module.value().bytes()));
  const jit::Module module = jit::load(file);
  const Value::List& given = request.args;
  const c10::FunctionSchema& schema = module.get_method("forward").function().getSchema();
  Arguments arguments;
  for (const c10::Argument& parameter : std::span(schema.arguments()).subspan(1)) {
    const Value& value = arguments.size() < given.size() ? given[arguments.size()] : request.kwargs[parameter.name()];
    const bool is_default = arguments.size() >= given.size() && value.is_none();
    arguments.push_back(is_default ? parameter.default_value().value_or(c10::IValue())
                                   : to_ivalue(value, parameter.type()));
  }
  // The engine lists keyword tensors in the caller's order, and the arguments here are in the signature's.
  std::vector<std::string> keywords;
  for (const auto& [name, value] : request.kwargs.get<Value::Map>().entries) {
    if (std::ranges::any_of(flatten(value),
                            [](const Leaf& leaf) { return leaf.value.template get_if<Tensor>() != nullptr; }))
      keywords.push_back(name);
  }
  if (!std::ranges::is_sorted(keywords, {},
                              [&](const std::string& name) { return schema.argumentIndexWithName(name); })) {
    throw std::runtime_error("give keyword arguments in the order of forward's signature");
  }
  return {module, {arguments}};
}

}  // namespace

std::string torch_version() { return TORCH_VERSION; }

Script::Script(const std::string& source) {
  *this = guarded<UsageError>([&] {
    if (source.substr(std::min(source.find_first_not_of(" \t\r\n"), source.size())).starts_with("graph(")) {
      const auto graph = std::make_shared<jit::Graph>();
      jit::parseIR(source, graph.get());
      return Script(graph);
    }
    jit::Module module("model");
    module.register_attribute("training", c10::BoolType::get(), false);
    module.define(source);
    return Script(module);
  });
}

Script::Script(const jit::Module& module) : module_(std::make_shared<jit::Module>(module)) {
  guarded<UsageError>([&] {
    if (module.hasattr("training") && module.is_training())
      throw std::runtime_error("Static Runtime runs a model in eval mode. Call eval() on it first");
    graph_ = (module.hasattr("training") ? jit::freeze_module(module) : module).get_method("forward").graph()->copy();
    jit::Inline(*graph_);
    if (graph_->inputs()[0]->hasUses())
      throw std::runtime_error("the module changes its own attributes, so it cannot be frozen");
    graph_->eraseInput(0);
  });
}

Script::Script(std::shared_ptr<jit::Graph> graph) : graph_(std::move(graph)) {}

Script Script::load(const std::filesystem::path& file) {
  return guarded<UsageError>([&] { return jit::load(file.string()); });
}

bool has_node(const jit::StaticModule& module, const std::string& kind) { return holds(*module.graph().block(), kind); }
bool has_node(const Script& script, const std::string& kind) { return has_node(*static_module(script, {}), kind); }

Arguments Model::arguments_for(const Inputs& inputs) const {
  return with_tensors(arguments[arguments.size() > 1 && element_at(inputs.back(), 0) != 0 ? 1 : 0], inputs);
}

Outcome Model::call(const Inputs& inputs, std::uint64_t seed, c10::IValue& returned,
                    const std::function<c10::IValue(Arguments&)>& function) const {
  const c10::InferenceMode inference;
  at::globalContext().defaultGenerator(at::kCPU).unsafeGetGeneratorImpl()->set_current_seed(seed);
  const Arguments given = arguments_for(inputs);
  Arguments stack = given;
  const c10::IValue earlier = std::exchange(returned, function(stack));
  Outcome outcome{copied(returned), tensors_in(given), copied(earlier)};
  outcome.inputs_after.insert(outcome.inputs_after.end(), inputs.begin() + std::ssize(outcome.inputs_after),
                              inputs.end());
  return outcome;
}

class StaticService::Session {
 public:
  Session(std::shared_ptr<const Model> model, const StaticOpenRequest& request) : model_(std::move(model)) {
    if (model_->held != nullptr) return;
    jit::StaticModuleOptions options;
    options.enable_out_variant = request.enable_out_variant;
    options.optimize_memory = request.optimize_memory;
    options.manage_output_tensors = request.manage_output_tensors;
    options.enable_tensorexpr_fusion = request.enable_tensorexpr_fusion;
    const Arguments& sample = model_->arguments[0];
    module_ = static_module(model_->script, options,
                            options.enable_tensorexpr_fusion ? with_tensors(sample, tensors_in(sample)) : Arguments{});
  }

  StaticOpenReply about() const {
    const bool fuses =
        module_ && (has_node(*module_, "prim::TensorExprDynamicGroup") || has_node(*module_, "prim::TensorExprGroup"));
    return {torch_version(), planned_values(*model_->script.graph()), fuses};
  }

  StaticRunReply run(const StaticRunRequest& request) {
    if (request.fresh) {
      returned_ = {};
      if (module_) own_ = std::make_unique<jit::StaticRuntime>(*module_);
    }
    jit::StaticRuntime& runtime = own_ ? *own_ : *model_->held;
    const Outcome outcome =
        model_->call(request.inputs, request.seed, returned_, [&](Arguments& stack) { return runtime(stack, {}); });
    if (const std::string leak = leak_in(runtime); !leak.empty()) return {.leak = leak};
    return {outcome.outputs, outcome.inputs_after, outcome.earlier_outputs};
  }

 private:
  std::string leak_in(jit::StaticRuntime& runtime) {
    try {
      if (!runtime.check_for_memory_leak()) return "an intermediate value is still held after the call";
      // Managed outputs are the runtime's, and are meant to last only until they are given back.
      if (runtime.get_memory_planner() == nullptr ||
          runtime.get_memory_planner()->numOutputBufferBytes() +
                  runtime.get_memory_planner()->total_num_managed_output_tensors() ==
              0)
        return {};
      returned_ = {};
      runtime.deallocateOutputTensors();
      return runtime.checkOutputTensorMemoryLeaks() ? "" : "a managed output is still held after it was given back";
    } catch (const c10::Error& error) {
      return error.what_without_backtrace();
    }
  }

  std::shared_ptr<const Model> model_;
  std::unique_ptr<jit::StaticModule> module_;
  std::unique_ptr<jit::StaticRuntime> own_;
  c10::IValue returned_;
};

StaticService::StaticService() = default;
StaticService::~StaticService() = default;

StaticModel StaticService::add(Model model) {
  models_.push_back(std::make_shared<Model>(std::move(model)));
  return {.key = models_.size() - 1};
}

Value StaticService::call(const std::string& method, const Value& request, double /*timeout*/) {
  if (method == AboutRequest::method) return Writer::of(RuntimeVersion{torch_version(), ""});
  const std::int64_t id = get_handle_id(request);
  return guarded([&]() -> Value {
    if (const auto run = receive<StaticRunRequest>(method, request)) return Writer::of(sessions_.at(id)->run(*run));
    sessions_.erase(id);
    const auto open = receive<StaticOpenRequest>(method, request);
    if (!open) return {};
    const StaticModel& model = open->model;
    sessions_[id] = std::make_shared<Session>(
        model.key ? models_.at(*model.key) : std::make_shared<Model>(model_from(model)), *open);
    return Writer::of(sessions_[id]->about());
  });
}

std::pair<std::size_t, std::size_t> planned_bytes(const Model& model, const Inputs& first, const Inputs& second) {
  const c10::InferenceMode inference;
  const auto module = static_module(model.script, {});
  jit::StaticRuntime runtime(*module);
  const auto after = [&](const Inputs& inputs) {
    runtime(model.arguments_for(inputs), {});
    return runtime.get_memory_planner() != nullptr ? runtime.get_memory_planner()->total_managed() : 0;
  };
  const std::size_t before = after(first);
  return {before, after(second)};
}

ServicePtr make_worker_service() { return std::make_shared<StaticService>(); }

}  // namespace twinrun::libtorch
