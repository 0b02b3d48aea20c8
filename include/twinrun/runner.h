#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/error.h"
#include "twinrun/graph.h"

namespace twinrun {

/// The tensors among a model's arguments, in order.
using Inputs = std::vector<Tensor>;

struct Axis {
  std::int64_t size = -1;  ///< Negative where the axis is dynamic.
  std::string name = {};   ///< Dynamic axes of one name have one size. It may be an expression of others.
  std::int64_t minimum = -1, maximum = -1;  ///< Negative where not declared.
};

struct InputSpec {
  std::string name;
  std::optional<DType> dtype = {};
  std::optional<std::vector<Axis>> axes = {};  ///< Empty where even the rank is not declared.
};

/// The step of a conversion at which a fault comes in.
enum class Stage : std::uint8_t { unknown, capture, conversion, optimizer, runtime };

struct Description {
  std::string runtime, version;
  std::string location = {};  ///< Where the runtime was loaded from.
  std::vector<InputSpec> inputs = {};
  Stage stage = Stage::conversion;            ///< What the last step in making this form of the model was.
  std::string pass = {};                      ///< The part of the toolchain that took that step.
  std::string pass_word = "pass";             ///< What the runtime calls each of passes().
  bool flat_outputs = false;                  ///< It returns named tensors, whatever structure the original did.
  bool shares_random_state = true;            ///< Call::seed makes it draw the numbers that its original draws.
  bool training = false;                      ///< It is in training mode.
  bool any_dtype = false;                     ///< One instance promises to take floats of any width.
  std::optional<DType> precision = {};        ///< What it computes in, if narrower than float32. Quantized is int8.
  std::vector<std::string> notes = {};        ///< What a reader of the verdict should know.
  bool is_stateless = false;                  ///< It is meant to keep nothing between calls, and ignores Call::fresh.
  bool accepts_strides = false;               ///< Its own code gets the inputs with their strides.
  std::vector<std::string> state_names = {};  ///< Of the buffers and parameters that Outcome::state can hold.
  std::string random_state_remedy = {};       ///< How a user makes it draw the numbers that its original draws.
  int weight_bits = 8;                        ///< Of its coarsest weights, if it is quantized.
};

struct Call {
  Inputs inputs;  ///< The model gets copies.
  std::uint64_t seed = 0;
  bool fresh = true;   ///< Put the model's state back to what it was at the start.
  double timeout = 0;  ///< In seconds. Zero is no limit.
  int sample = 0;      ///< The index of the sample that gives the arguments which are not tensors.
};

/// The part of a call's seed that every framework's generator accepts.
constexpr std::uint64_t framework_seed(std::uint64_t seed) { return seed & 0x7fffffff; }

struct Outcome {
  Value outputs;
  Inputs inputs_after = {};    ///< Empty if a call cannot change its inputs.
  Value earlier_outputs = {};  ///< What the previous call's outputs hold now, where a call could overwrite them.
  Value state = {};            ///< A map of the buffers, parameters and optimizer state that the session has changed.
  bool has_changed_state =
      false;                      ///< Also set for state that has no name in `state`, such as a list of earlier inputs.
  std::string fallback = {};      ///< Why the requested compiler or device has not run. Empty if it has.
  std::string memory_error = {};  ///< Describes a write outside a tensor.
};

/// One sequence of calls, which owns the model's state. Creating another session of the same executable ends it.
class Session {
 public:
  virtual ~Session() = default;
  /// `timeout` is in seconds, and zero is no limit.
  virtual Result<Outcome> run(const Inputs& inputs, double timeout) = 0;
};

/// A model that is loaded into a runtime. It offers more by deriving from the classes in capabilities.h.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual const Description& description() const = 0;
  /// A session that starts from the model's initial state. See Call for `seed` and `sample`.
  virtual std::unique_ptr<Session> create_session(std::uint64_t seed, int sample) = 0;

  /// Prepares to be called with inputs like these. Throws UsageError if they cannot fit.
  virtual void bind(const std::vector<InputSpec>& /*specs*/, const Inputs& /*example*/) {}
  /// Frees the runtime's buffers. The next call allocates them again.
  virtual void release_memory() {}
};
using ExecutablePtr = std::shared_ptr<Executable>;

/// The simple way to write an Executable: description() and run().
class Runner : public Executable {
 public:
  /// Throws ModelError.
  virtual Outcome run(const Call& call) = 0;
  std::unique_ptr<Session> create_session(std::uint64_t seed, int sample) final;
};
using RunnerPtr = std::shared_ptr<Runner>;

}  // namespace twinrun
