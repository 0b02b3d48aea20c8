#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>
#include <array>

#include "backends/static_runtime/runner.h"
#include "base/text.h"
#include "service.h"

namespace twinrun::libtorch {
namespace {

namespace jit = torch::jit;

c10::IValue result_of(jit::Stack& stack) { return stack.size() == 1 ? stack[0] : c10::ivalue::Tuple::create(stack); }

/// A graph's nodes as nodes. It holds for one call, since arguments other than tensors are its constants.
class JitInterpreter : public GraphInterpreter {
 public:
  JitInterpreter(std::shared_ptr<jit::Graph> source, const Arguments& arguments, std::size_t inputs)
      : source_(std::move(source)) {
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      const int value_id = get_value_id(source_->inputs()[k]);
      const bool is_tensor = arguments[k].isTensor() && arguments[k].toTensor().defined();
      if (is_tensor) graph_.inputs.push_back(value_id);
      if (!is_tensor) set_constant(value_id, arguments[k]);
      // Tensors inside a list stay as they are.
      graph_.inputs.insert(graph_.inputs.end(), is_tensor ? 0 : tensors_in({arguments[k]}).size(), -1);
    }
    graph_.inputs.resize(inputs, -1);
    for (jit::Node* jit_node : source_->nodes()) {
      if (jit_node->kind() == c10::prim::Constant) {
        set_constant(get_value_id(jit_node->output()), jit::toIValue(jit_node->output()).value_or(c10::IValue()));
      } else {
        add_node(jit_node);
      }
    }
    graph_.outputs = tree_of(source_->outputs().size() == 1 ? source_->outputs()[0]->node() : source_->return_node(),
                             source_->outputs()[0]);
  }

  const Graph& graph() const override { return graph_; }
  /// In-place operators on views are not followed, so the engine checks that the nodes give the model's result.
  bool is_recording() const override { return true; }

  Value::List run_node(int node, const Value::List& inputs) override {
    return guarded([&] {
      const c10::InferenceMode inference;
      const Node& own = graph_.nodes[node];
      jit::Stack stack;
      for (std::size_t k = 0; k < inputs.size(); ++k) {
        const int value_id = own.inputs[k];
        stack.push_back(constants_.contains(value_id) && inputs[k].get_if<Tensor>() == nullptr
                            ? constants_.at(value_id)
                            : to_ivalue(inputs[k], values_[value_id]->type()));
      }
      if (!codes_.contains(node))
        codes_[node] = std::make_unique<jit::Code>(cut({{node}, own.inputs, own.outputs, {}}, false), "node");
      jit::InterpreterState(*codes_[node]).run(stack);
      Value::List outputs;
      for (const c10::IValue& output : stack) outputs.push_back(to_value(output));
      return outputs;
    });
  }

  std::shared_ptr<jit::Graph> cut(const Subgraph& subgraph, bool as_tuple) const {
    const auto part = std::make_shared<jit::Graph>();
    std::map<int, jit::Value*> made;
    for (const int value_id : subgraph.inputs)
      made[value_id] = part->addInput()->setType(c10::unshapedType(values_[value_id]->type()));
    const std::function<jit::Value*(jit::Value*)> find = [&](jit::Value* value) {
      const int value_id = value_ids_.at(value);
      if (!made.contains(value_id))
        made[value_id] =
            part->insertConstant(subgraph.constants.contains(value_id) ? to_torch(subgraph.constants.at(value_id))
                                                                       : constants_.at(value_id));
      return made[value_id];
    };
    for (const int node : subgraph.nodes) {
      for (const int value_id : graph_.nodes[node].inputs) find(values_[value_id]);
      jit::Node* copy = part->insertNode(part->createClone(jit_nodes_[node], find));
      for (std::size_t k = 0; k < copy->outputs().size(); ++k) made[graph_.nodes[node].outputs[k]] = copy->output(k);
    }
    std::vector<jit::Value*> outputs;
    outputs.reserve(subgraph.outputs.size());
    for (const int value_id : subgraph.outputs) outputs.push_back(made.at(value_id));
    if (as_tuple) outputs = {part->insertNode(part->createTuple(outputs))->output()};
    for (jit::Value* output : outputs) part->registerOutput(output);
    return part;
  }

 private:
  int get_value_id(jit::Value* value) {
    const auto [entry, is_new] = value_ids_.try_emplace(value, values_.size());
    if (is_new) values_.push_back(value);
    if (is_new) graph_.values.push_back({value->debugName()});
    return entry->second;
  }

  void set_constant(int value_id, const c10::IValue& value) {
    constants_[value_id] = value;
    if (!value.isObject()) graph_.values[value_id].constant = to_value(value);
  }

  /// What a jit_node reads, and what its blocks read from outside.
  void add_inputs(Node& node, const jit::Node* jit_node, bool is_inner) {
    for (const jit::Value* input : jit_node->inputs()) {
      const auto known = value_ids_.find(input);
      if (known != value_ids_.end() && (!is_inner || std::ranges::count(node.inputs, known->second) == 0))
        node.inputs.push_back(known->second);
    }
    for (const jit::Block* block : jit_node->blocks()) {
      for (const jit::Node* inner : block->nodes()) add_inputs(node, inner, true);
      add_inputs(node, block->return_node(), true);
    }
  }

  void add_node(jit::Node* jit_node) {
    Node node{jit_node->kind().toUnqualString(), jit_node->outputs().empty() ? "" : jit_node->output(0)->debugName()};
    add_inputs(node, jit_node, false);
    for (jit::Value* output : jit_node->outputs()) node.outputs.push_back(get_value_id(output));
    if (const auto place = jit_node->sourceRange().file_line_col())
      node.source = text("{}:{}", std::get<0>(*place), std::get<1>(*place));
    Value::Entries attributes;
    const c10::FunctionSchema* schema = jit_node->maybeSchema();
    for (std::size_t k = 0; schema != nullptr && k < std::min(schema->arguments().size(), jit_node->inputs().size());
         ++k) {
      const Value& constant = graph_.values[node.inputs[k]].constant;
      if (!constant.is_none() && constant.get_if<Tensor>() == nullptr)
        attributes.emplace_back(schema->arguments()[k].name(), constant);
    }
    node.attributes = Value::map(std::move(attributes));
    graph_.nodes.push_back(std::move(node));
    jit_nodes_.push_back(jit_node);
  }

  /// Through the tuples and lists that only gather the results.
  Value tree_of(const jit::Node* jit_node, jit::Value* value) {
    const bool gathers = jit_node->kind() == c10::prim::TupleConstruct ||
                         jit_node->kind() == c10::prim::ListConstruct || jit_node->kind() == c10::prim::Return;
    if (!gathers) return get_value_id(value);
    Value::List items;
    for (const jit::Value* item : jit_node->inputs())
      items.push_back(tree_of(item->node(), values_[value_ids_.at(item)]));
    return items;
  }

  std::shared_ptr<jit::Graph> source_;
  Graph graph_;
  std::vector<jit::Node*> jit_nodes_;
  std::vector<jit::Value*> values_;
  std::map<const jit::Value*, int> value_ids_;
  std::map<int, c10::IValue> constants_;
  std::map<int, std::unique_ptr<jit::Code>> codes_;
};

class JitRunner : public Runner, public GraphSource {
 public:
  explicit JitRunner(Model model) : model_(std::move(model)), executor_(model_.script.graph()->copy(), "reference") {}

  const Description& description() const override { return description_; }

  Outcome run(const Call& call) override {
    if (call.fresh) returned_ = {};
    return guarded([&] {
      return model_.call(call.inputs, framework_seed(call.seed), returned_, [&](Arguments& stack) {
        executor_.run(stack);
        return result_of(stack);
      });
    });
  }

  InterpreterPtr create_interpreter(const Call& call, bool /*decomposes*/) override {
    return guarded([&] {
      return std::make_shared<JitInterpreter>(model_.script.graph(), model_.arguments_for(call.inputs),
                                              call.inputs.size());
    });
  }

 private:
  Model model_;
  jit::GraphExecutor executor_;
  Description description_{"JIT executor", torch_version()};
  c10::IValue returned_;
};

/// The state of a runtime that the caller holds is what is under test, so it has no other settings.
class HeldRunner : public Executable {
 public:
  explicit HeldRunner(ExecutablePtr runner) : runner_(std::move(runner)) {}
  const Description& description() const override { return runner_->description(); }
  std::unique_ptr<Session> create_session(std::uint64_t seed, int sample) override {
    return runner_->create_session(seed, sample);
  }

 private:
  ExecutablePtr runner_;
};

/// The arguments with their defaults filled in.
Arguments completed(const Script& script, Arguments arguments) {
  if (script.module()) {
    const auto& parameters = script.module()->get_method("forward").function().getSchema().arguments();
    while (arguments.size() + 1 < parameters.size() && parameters[arguments.size() + 1].default_value())
      arguments.push_back(*parameters[arguments.size() + 1].default_value());
  }
  const std::size_t wanted = script.graph()->inputs().size();
  if (arguments.size() != wanted)
    throw UsageError(text("the model takes {}, and was given {}",
                          counted(static_cast<std::int64_t>(wanted), "argument"), arguments.size()));
  return arguments;
}

/// Where two calls differ in more than their tensors, an extra input says which is meant.
void add_other_call(Model& model, Job& job, CheckOptions& options, const Arguments& other) {
  job.samples.push_back(tensors_in(other));
  const auto whole = [](const Arguments& arguments) { return to_value(c10::ivalue::Tuple::create(arguments)); };
  const bool is_alike =
      job.samples[0].size() == job.samples[1].size() &&
      compare(whole(with_tensors(model.arguments[0], job.samples[1])), whole(other), {.exact = true}).verdict !=
          Verdict::differs;
  if (is_alike) return;
  model.arguments.push_back(other);
  const std::size_t count = std::max(job.samples[0].size(), job.samples[1].size());
  for (const std::size_t k : {0, 1}) {
    job.samples[k].resize(count, from_doubles(DType::float32, {}, std::array{1.0}));
    job.samples[k].push_back(from_doubles(DType::int64, {}, std::array{static_cast<double>(k)}));
  }
  options.ranges[text("input_{}", count)] = {0, 1};
}

void require_growth(Report& report, const Model& model, const Job& job) {
  if (job.samples.size() < 2) throw UsageError("expect_growth needs other_arguments");
  const auto [before, after] =
      guarded<UsageError>([&] { return planned_bytes(model, job.samples[0], job.samples[1]); });
  if (after > before) return;
  report.findings.insert(
      report.findings.begin(),
      {.kind = Finding::Kind::state,
       .target = job.candidates[0].name,
       .message = text("the memory planner did not grow: it manages {} bytes before the other arguments, and {} after",
                       before, after),
       .when = "sample 2 follows the example",
       .stage = Stage::runtime});
  report.verdict = report.targets[0].verdict = Verdict::differs;
}

Report check_model(jit::StaticRuntime* held, const Script& script, const Arguments& arguments,
                   const StaticOptions& given) {
  Model model{script, {completed(script, arguments)}, held};
  CheckOptions options = given.check;
  options.varies_dtype = false;  // Here the caller says which other dtype is meant.
  Job job{"TorchScript", nullptr, {}, {tensors_in(model.arguments[0])}};
  if (given.other_arguments) add_other_call(model, job, options, completed(script, *given.other_arguments));
  job.reference = std::make_shared<JitRunner>(model);

  const auto service = std::make_shared<StaticService>();
  const auto cut = [service, timeout = options.timeout](const GraphInterpreter& interpreter, const Subgraph& subgraph,
                                                        const Inputs& example) -> ExecutablePtr {
    const auto* source = dynamic_cast<const JitInterpreter*>(&interpreter);
    if (source == nullptr) return nullptr;
    Arguments tensors;
    for (const Tensor& input : example) tensors.emplace_back(to_torch(input));
    return open_static_runtime(service, service->add({guarded([&] { return source->cut(subgraph, true); }), {tensors}}),
                               {}, timeout);
  };
  Candidate& candidate = job.candidates.emplace_back("static-runtime", nullptr, "", true);
  try {
    candidate.runner = open_static_runtime(service, service->add(model), {.cut = cut}, options.timeout);
    if (held != nullptr) candidate.runner = std::make_shared<HeldRunner>(candidate.runner);
  } catch (const ModelError& error) {
    candidate.why_not = "the conversion failed: " + summarize_error(error.what());
  }

  // The caller's random state comes back as it was.
  at::Generator generator = at::globalContext().defaultGenerator(at::kCPU);
  const auto restore =
      c10::make_scope_exit([&generator, state = generator.get_state()] { generator.set_state(state); });
  Report report = check(job, options);
  if (given.expect_growth && candidate.runner) require_growth(report, model, job);
  return report;
}

}  // namespace

Report check_static_runtime(const Script& script, const Arguments& arguments, const StaticOptions& options) {
  return check_model(nullptr, script, arguments, options);
}

Report check_static_runtime(jit::StaticRuntime& runtime, const Script& script, const Arguments& arguments,
                            const StaticOptions& options) {
  return check_model(&runtime, script, arguments, options);
}

}  // namespace twinrun::libtorch
