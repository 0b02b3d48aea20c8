#pragma once

#include <utility>

#include "twinrun/capabilities.h"

namespace twinrun {

/// The conversion that made a model, where that is known. See StageSource and SubgraphCompiler.
struct Origin {
  std::function<ExecutablePtr()> get_previous_stage = {};
  std::function<ExecutablePtr(const GraphInterpreter&, const Subgraph&, const Inputs&)> cut = {};
};

/// A runner whose earlier form, and whose subgraphs of another's interpreter, come from its origin.
class DerivedRunner : public Runner, public StageSource, public SubgraphCompiler {
 public:
  explicit DerivedRunner(Origin origin) : origin_(std::move(origin)) {}

  ExecutablePtr get_previous_stage() override {
    if (origin_.get_previous_stage && !std::exchange(tried_earlier_, true)) earlier_ = origin_.get_previous_stage();
    return earlier_;
  }

  ExecutablePtr compile_subgraph(const GraphInterpreter& interpreter, const Subgraph& subgraph,
                                 const Inputs& example) override {
    return origin_.cut ? origin_.cut(interpreter, subgraph, example) : nullptr;
  }

 protected:
  const Origin& origin() const { return origin_; }

 private:
  Origin origin_;
  ExecutablePtr earlier_;
  bool tried_earlier_ = false;
};

}  // namespace twinrun
