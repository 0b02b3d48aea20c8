#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/runner.h"

namespace twinrun {

// What an Executable may offer beside running. Each method throws ModelError or Unavailable if it fails.

class GraphSource {
 public:
  virtual ~GraphSource() = default;
  /// The nodes that a call runs, or null. `decomposes` takes fused layers apart, even if that changes the result.
  virtual InterpreterPtr create_interpreter(const Call& call, bool decomposes) = 0;
};

/// A decision that a model's own code took from a tensor's size or item, or from a number computed from one.
struct Branch {
  double value, bound;
  bool is_size;
  bool is_order;       ///< It asks which is greater, and not whether they are equal.
  std::string source;  ///< "file:line".
  bool is_taken = false;
};

class BranchSource {
 public:
  virtual ~BranchSource() = default;
  /// What a call decides outside its nodes.
  virtual std::vector<Branch> list_branches(const Call& call) = 0;
  /// The outputs of a call in which the first decision on a value at `source` goes the other way.
  virtual Value invert_branch(const Call& call, const std::string& source) = 0;
};

class Float64Source {
 public:
  virtual ~Float64Source() = default;
  /// The same model in float64, taking the same inputs, or null.
  virtual ExecutablePtr create_float64_model() = 0;
};

class VariantSource {
 public:
  virtual ~VariantSource() = default;
  /// Other settings of the same runtime, each of which must be right too.
  virtual std::vector<ExecutablePtr> list_variants() = 0;
};

class StageSource {
 public:
  virtual ~StageSource() = default;
  /// The form that this one was made from, such as the same graph without the optimizer, or null.
  virtual ExecutablePtr get_previous_stage() = 0;
};

class PassControl {
 public:
  virtual ~PassControl() = default;
  virtual std::vector<std::string> list_passes() = 0;
  virtual ExecutablePtr disable_passes(const std::vector<std::string>& passes) = 0;
  /// How a user disables these passes, or the whole optimizer if there are none.
  virtual std::string describe_remedy(const std::vector<std::string>& passes) = 0;
};

class SubgraphCompiler {
 public:
  virtual ~SubgraphCompiler() = default;
  /// A subgraph of this model or of its original, converted and optimized as this model was, or null.
  virtual ExecutablePtr compile_subgraph(const GraphInterpreter& interpreter, const Subgraph& subgraph,
                                         const Inputs& example) = 0;
};

/// One call of a module inside a model, as a check of its own.
struct ModuleCall {
  struct Sides {
    ExecutablePtr reference, candidate;
    Inputs inputs;
  };

  Node node;
  int parent;  ///< The index of the enclosing call, or -1 for the model itself.
  std::function<Sides()> make;
};

class ModuleSource {
 public:
  virtual ~ModuleSource() = default;
  /// The modules that a call of the original runs, each converted as this model was.
  virtual std::vector<ModuleCall> list_module_calls(const Call& call) = 0;
};

/// A model in files that its framework alone can run.
struct SavedModel {
  std::map<std::string, std::string> files;
  std::string loader;  ///< Python that defines `run(inputs)`, from a list of arrays to a list of arrays.
  std::string python;  ///< An interpreter that has the framework.
};

class ReproducerWriter {
 public:
  virtual ~ReproducerWriter() = default;
  virtual std::optional<SavedModel> save_model() = 0;
};

}  // namespace twinrun
