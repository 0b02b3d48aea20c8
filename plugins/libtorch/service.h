#pragma once

#include <map>

#include "backends/static_runtime/requests.h"
#include "values.h"

namespace twinrun::libtorch {

/// A model with the arguments whose tensors the engine varies.
struct Model {
  Script script;
  /// With two, the last of the engine's inputs is a number that chooses between them.
  std::vector<Arguments> arguments;
  torch::jit::StaticRuntime* held = nullptr;  ///< To use in place of a new runtime.

  /// Calls `function` on copies of the inputs. `returned` holds the previous call's result, and gets this one's.
  Outcome call(const Inputs& inputs, std::uint64_t seed, c10::IValue& returned,
               const std::function<c10::IValue(Arguments&)>& function) const;
  Arguments arguments_for(const Inputs& inputs) const;
};

/// Static Runtime, for open_static_runtime().
class StaticService : public Service {
 public:
  StaticService();
  ~StaticService() override;

  /// Makes a model of this process known, and returns what `open` needs to find it.
  StaticModel add(Model model);
  Value call(const std::string& method, const Value& request, double timeout) override;

 private:
  class Session;

  std::vector<std::shared_ptr<const Model>> models_;
  std::map<std::int64_t, std::shared_ptr<Session>> sessions_;
};

/// The bytes that the memory planner manages after each of two calls.
std::pair<std::size_t, std::size_t> planned_bytes(const Model& model, const Inputs& first, const Inputs& second);

std::string torch_version();

}  // namespace twinrun::libtorch
