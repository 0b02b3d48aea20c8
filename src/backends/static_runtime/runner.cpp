#include "backends/static_runtime/runner.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/text.h"
#include "runtime/worker.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using Names = std::vector<std::string>;

/// Each is a bit, in this order.
constexpr auto option_names = std::to_array<std::string_view>(
    {"enable_out_variant", "optimize_memory", "manage_output_tensors", "enable_tensorexpr_fusion"});
constexpr unsigned out_variant = 1;
constexpr unsigned need_out_variant = 2 | 4;
constexpr unsigned fusion = 8;

bool is_valid(unsigned options) { return (options & out_variant) != 0 || (options & need_out_variant) == 0; }

class MissingPlugin : public Service {
 public:
  Value call(const std::string& /*method*/, const Value& /*request*/, double /*timeout*/) override {
    throw Unavailable(
        "twinrun's libtorch plugin is not built. With torch installed, run `pip install --no-build-isolation "
        "-Ccmake.define.TWINRUN_LIBTORCH=ON .` in "
        "twinrun's source");
  }
};

class StaticRunner : public DerivedRunner, public VariantSource, public PassControl {
 public:
  StaticRunner(ServicePtr service, StaticModel model, Origin origin, double timeout, unsigned options)
      : DerivedRunner(std::move(origin)),
        model_(std::move(model)),
        options_(options),
        handle_(std::move(service), [this]() -> StaticOpenRequest { return request(); }) {
    handle_.timeout = timeout;
    const auto about = read_as<StaticOpenReply>(handle_.reply());
    description_ = {.runtime = "Static Runtime",
                    .version = about.version,
                    .stage = Stage::runtime,
                    .pass_word = "option",
                    .any_dtype = true};
    if (options != 0) description_.stage = Stage::optimizer;
    if (about.planned_values == 0 && options == 0) {
      description_.notes.emplace_back(
          "every operator's result is an output, so the memory planner manages nothing. Follow it with another, such "
          "as clone()");
    }
    if ((options & fusion) != 0 && !about.fuses)
      description_.notes.emplace_back("enable_tensorexpr_fusion fused nothing in this model and build");
  }

  const Description& description() const override { return description_; }

  Outcome run(const Call& call) override {
    const StaticRunReply reply =
        handle_.send(StaticRunRequest{call.inputs, framework_seed(call.seed), call.fresh}, call.timeout);
    if (!reply.leak.empty()) throw ModelError(ModelError::Kind::leaked, reply.leak);
    return {reply.outputs, reply.inputs, reply.earlier};
  }

  /// The fewest options first, so that the first to fail has none to spare.
  std::vector<ExecutablePtr> list_variants() override {
    std::vector<ExecutablePtr> all;
    for (const int count : {1, 2, 3, 4}) {
      for (unsigned options = 1; options < 1U << option_names.size(); ++options) {
        if (std::popcount(options) == count && is_valid(options)) all.push_back(with(options));
      }
    }
    return all;
  }

  ExecutablePtr get_previous_stage() override { return options_ == 0 ? DerivedRunner::get_previous_stage() : with(0); }

  /// An option that another needs is not offered: switching it off would take the blame for that one.
  Names list_passes() override {
    Names names;
    for (std::size_t k = 0; k < option_names.size(); ++k) {
      if ((options_ >> k & 1) != 0 && is_valid(options_ & ~(1U << k))) names.emplace_back(option_names[k]);
    }
    return names;
  }

  ExecutablePtr disable_passes(const Names& passes) override {
    unsigned options = options_;
    for (const std::string& name : passes)
      options &= ~(1U << (std::ranges::find(option_names, name) - option_names.begin()));
    return with(options);
  }

  std::string describe_remedy(const Names& passes) override {
    return join(passes, " ", [](const std::string& name) { return text("StaticModuleOptions::{} = false;", name); });
  }

  ExecutablePtr compile_subgraph(const GraphInterpreter& interpreter, const Subgraph& subgraph,
                                 const Inputs& example) override {
    const auto whole =
        std::dynamic_pointer_cast<StaticRunner>(DerivedRunner::compile_subgraph(interpreter, subgraph, example));
    return whole ? whole->with(options_) : nullptr;
  }

 private:
  ExecutablePtr with(unsigned options) const {
    return std::make_shared<StaticRunner>(handle_.service(), model_, origin(), handle_.timeout, options);
  }

  StaticOpenRequest request() const {
    const auto is_set = [&](int bit) { return (options_ >> bit & 1) != 0; };
    return {model_, is_set(0), is_set(1), is_set(2), is_set(3)};
  }

  StaticModel model_;
  unsigned options_;
  Handle handle_;
  Description description_;
};

}  // namespace

ServicePtr libtorch_worker(const Environment& environment) {
  const std::filesystem::path worker = environment.executable.parent_path() / "twinrun-libtorch";
  return exists(worker) ? make_worker({worker}, environment.poll) : std::make_shared<MissingPlugin>();
}

ExecutablePtr open_static_runtime(ServicePtr service, StaticModel model, Origin origin, double timeout) {
  return std::make_shared<StaticRunner>(std::move(service), std::move(model), std::move(origin), timeout, 0);
}

}  // namespace twinrun
