#pragma once

#include <ATen/core/ivalue.h>

#include "twinrun/check.h"

namespace torch::jit {
struct Graph;
struct Module;
class StaticModule;
class StaticRuntime;
}  // namespace torch::jit

namespace twinrun::libtorch {

using Arguments = std::vector<c10::IValue>;

/// Views tensors that are dense and on the CPU, and copies others. An undefined tensor becomes the text "undefined
/// tensor", so that it agrees with another and differs from None.
Value to_value(const c10::IValue& value);

/// A TorchScript model. Making one throws UsageError with libtorch's message.
class Script {
 public:
  /// TorchScript source that defines `forward(self, ...)`, or textual IR that starts with "graph(".
  Script(const std::string& source);
  Script(const char* source) : Script(std::string(source)) {}
  Script(const torch::jit::Module& module);
  Script(std::shared_ptr<torch::jit::Graph> graph);
  /// A file that torch.jit.save wrote.
  static Script load(const std::filesystem::path& file);

  /// Frozen and inlined, without the module among its inputs.
  const std::shared_ptr<torch::jit::Graph>& graph() const { return graph_; }
  /// Null for one that was given as a graph.
  const std::shared_ptr<torch::jit::Module>& module() const { return module_; }

 private:
  std::shared_ptr<torch::jit::Module> module_;
  std::shared_ptr<torch::jit::Graph> graph_;
};

struct StaticOptions {
  /// Arguments of another shape or dtype. The calls are then A, these, and A again, and each is compared.
  std::optional<Arguments> other_arguments = {};
  /// The memory planner must grow for `other_arguments`.
  bool expect_growth = false;
  CheckOptions check = {};
};

/// Compares the JIT executor with Static Runtime under each valid combination of its options. Every call is followed by
/// Static Runtime's leak checks, and a look at whether the inputs changed.
Report check_static_runtime(const Script& script, const Arguments& arguments, const StaticOptions& options = {});

/// Compares a runtime that the caller holds, in the state that it is in, with the JIT executor on its graph.
Report check_static_runtime(torch::jit::StaticRuntime& runtime, const Script& script, const Arguments& arguments,
                            const StaticOptions& options = {});

/// Whether the graph holds a node of a kind such as "aten::add", after Static Runtime's passes.
bool has_node(const torch::jit::StaticModule& module, const std::string& kind);
/// The same under the default options.
bool has_node(const Script& script, const std::string& kind);

}  // namespace twinrun::libtorch

template <class T>
  requires std::is_base_of_v<at::Tensor, T> || std::is_same_v<T, c10::IValue>
struct twinrun::AsValue<T> {
  static Value of(const T& object) { return libtorch::to_value(object); }
};
