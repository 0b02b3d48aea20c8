#include "check/request.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <ranges>

#include "base/text.h"
#include "check/device.h"
#include "check/generation_driver.h"
#include "check/live_reference.h"
#include "check/model_file.h"
#include "check/samples.h"
#include "tensor/digest.h"
#include "twinrun/version.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

Environment get_environment(const Request& request, const fs::path& python) {
  if (python.empty()) return request.environment;
  Environment environment = Environment::find(request.environment.executable, python);
  environment.poll = request.environment.poll;
  environment.is_chosen = true;
  if (access(environment.python.c_str(), X_OK) != 0)
    throw UsageError(text("there is no Python at {}", python.string()));
  return environment;
}

bool is_python_file(const Source& source) { return source.key.empty() && lower_case(source.name).ends_with(".py"); }

/// A .py file imports modules and may patch them, so it gets an interpreter of its own. A function for `through`
/// cannot leave the caller's.
bool needs_own_worker(const Request& request, const Source& source) {
  return is_python_file(source) && !request.through;
}

BackendRegistry create_registry(const Request& request, const fs::path& python) {
  const bool is_in_process = python.empty() && !needs_own_worker(request, request.reference);
  return {get_environment(request, python), is_in_process ? request.host : nullptr, request.options.timeout,
          request.device, request.options.precision};
}

bool names_recording(const Source& source) {
  return source.key.empty() && lower_case(source.name).ends_with(".safetensors");
}

std::vector<std::string> get_names(const std::vector<InputSpec>& specs) {
  return specs | std::views::transform(&InputSpec::name) | std::ranges::to<std::vector>();
}

/// Turns a request into a job, in steps: reading the models is quick, and converting them is not.
class Loader {
 public:
  /// A recording cannot hold generation trials, so `record` leaves `may_generate` false.
  Loader(const Request& request, bool may_generate)
      : request_(request),
        may_generate_(may_generate && request.input_files.empty() && request.options.shapes.empty() && !is_wrapped()),
        home_(create_registry(request, request.reference_python)),
        example_host_(request.host) {
    if (request.through && request.candidate && is_python_file(request.reference) && is_python_file(*request.candidate))
      throw UsageError(
          "with through=, two .py files would share one interpreter. Give at least one model as an object");
    if (request.candidate_python != request.reference_python)
      away_ = create_registry(request, request.candidate_python);
    for (const std::string& name : request.targets) {
      if (!target_named(name))
        throw UsageError(text("there is no target \"{}\". The targets are: {}", name, target_names()));
    }
    job_.reference_name = request.reference.name;
    progress("loading " + request.reference.name);
    if (names_recording(request.reference)) {
      if (!request.targets.empty() || !request.input_files.empty())
        throw UsageError("a recording cannot be converted or given other inputs. Check it against a model file");
    } else {
      reference_ = read(request.reference, home_, "");
      if (request.host && example_host_ != request.host) send(*request.host, KeepContextRequest{export_context()});
      if (reference_->is_native() && is_wrapped())
        throw UsageError(text("{} has no gradients and cannot be called through a function", reference_->name));
    }
    const bool is_directory =
        request.candidate && request.candidate->key.empty() && fs::is_directory(request.candidate->name);
    if (request.candidate && !(is_directory && !reference_)) {
      try {
        BackendRegistry registry = get_registry_for(request.candidate->key);
        if (needs_own_worker(request, *request.candidate))
          registry.host = python_worker(get_environment(request, request.candidate_python));
        candidate_ = read(*request.candidate, registry, request.device);
      } catch (const Unavailable& error) {
        job_.candidates.push_back({request.candidate->name, nullptr, error.what(), false, false});
      }
    } else if (request.candidate) {
      job_.candidates.push_back(
          {request.candidate->name, saved_outputs(request.reference.name, request.candidate->name)});
    }
  }

  /// Where both sides are ONNX files in one runtime, loads them side by side.
  void open_ahead() {
    const auto& other = request_.candidate || !request_.targets.empty() ? candidate_ : reference_;
    if (!away_ && reference_ && reference_->onnx && other && other->onnx)
      home_.onnxruntime->open_ahead(*reference_->onnx, *other->onnx);
  }

  void open_reference() {
    if (!reference_) return;
    const std::optional<Example> example = find_example();
    options_.infers_axes |= example && example->infers_axes;
    if (reference_->onnx) feed_given_defaults(example);
    job_.reference = reference_->open(home_, false);
    settle_inputs(example);
    if (candidate_ && candidate_->onnx && !candidate_->onnx->input_defaults().empty())
      candidate_->onnx = candidate_->onnx->with_inputs(get_names(job_.specs));
  }

  const Job& job() const { return job_; }
  /// The request's, with what the model's file declares.
  const CheckOptions& options() const { return options_; }
  const std::vector<NotRun>& unused_inputs() const { return unused_inputs_; }

  /// All that the result depends on, but for the options.
  std::string fingerprint() {
    Value::List parts{version(), reference_ ? reference_->contents() : map_file(job_.reference_name).tensor(),
                      candidate_ ? candidate_->contents() : Value()};
    for (const Inputs& sample : job_.samples) parts.push_back(Value::list(sample));
    for (const SampleLoader& load : job_.sample_loaders) parts.emplace_back(digest(Value::list(load())));
    for (const BackendRegistry* registry : {&home_, away_ ? &*away_ : &home_}) {
      parts.push_back(try_run([&] { return Value(registry->onnxruntime->description().version); }).value_or({}));
      parts.push_back(try_run([&] { return Value(registry->openvino->description().version); }).value_or({}));
    }
    // Weights that a model keeps where its adapter cannot list them still show in its outputs.
    for (const std::optional<LoadedModel>& model : {reference_, candidate_}) {
      if (!model || model->is_native() || !first_sample_) continue;
      parts.push_back(try_run([&] {
                        return get_or_throw(
                                   perform(*model->python->runner(), {*first_sample_}, request_.options.timeout))
                            .outcome.outputs;
                      }).value_or({}));
    }
    // After those calls, which may import modules and read files.
    for (const ServicePtr& host : hosts_) parts.emplace_back(send(*host, FingerprintRequest{}));
    if (away_ && reference_ && !reference_->is_native()) parts.emplace_back(send(*away_->host, FingerprintRequest{}));
    if (!reference_ && request_.candidate && is_directory(fs::path(request_.candidate->name))) {
      for (const SavedSet& set : open_saved_files(request_.candidate->name)) {
        for (const Saved& tensor : set.tensors) parts.emplace_back(tensor.full_name() + digest(tensor.load()));
      }
    }
    return digest(parts);
  }

  void add_candidates() {
    std::vector<std::string> targets = request_.targets;
    if (!request_.candidate && targets.empty()) {
      if (!reference_ || !reference_->onnx) {
        const std::string others = reference_ ? target_names(reference_->framework()) : "";
        throw UsageError(text("nothing to check {} against. Name a candidate file{}", job_.reference_name,
                              others.empty() ? "" : ", or convert it with --as TARGET: " + others));
      }
      targets = {"onnxruntime"};
    }
    if (candidate_) {
      add(candidate_->name, false, [&] {
        require_movable(request_.candidate->key, candidate_->is_native());
        require_fit(candidate_->is_native(), false, candidate_->onnx != nullptr);
        return candidate_->open(get_registry_for(request_.candidate->key), true);
      });
    }
    for (const std::string& name : targets) convert(name, get_registry_for(request_.reference.key), name);
    if (candidate_ && candidate_->ir) {
      add_at_default_precision(request_.candidate->key, [&](const BackendRegistry& registry) {
        add(candidate_->name + std::string(default_precision_suffix), false,
            [&] { return candidate_->open(registry, true); });
      });
    }
    if (std::ranges::contains(targets, "openvino")) {
      add_at_default_precision(request_.reference.key, [&](const BackendRegistry& registry) {
        convert("openvino", registry, text("openvino{}", default_precision_suffix));
      });
    }
  }

 private:
  void progress(const std::string& words) const {
    if (request_.options.progress) request_.options.progress(words);
  }

  bool is_wrapped() const { return request_.gradients || request_.through; }

  /// Where a candidate runs. An object is read in this process, and only a native runtime can take it elsewhere.
  BackendRegistry get_registry_for(const std::string& key) const {
    BackendRegistry registry = away_.value_or(home_);
    if (!key.empty()) registry.host = request_.host;
    return registry;
  }

  void require_movable(const std::string& key, bool is_native) const {
    if (key.empty() || is_native || request_.candidate_python.empty()) return;
    throw UsageError("an object cannot move to candidate_python. Give the model as a file");
  }

  LoadedModel read(const Source& source, const BackendRegistry& registry, const std::string& device) {
    if (request_.through && registry.host != request_.host)
      throw UsageError("a function for through= cannot move to another interpreter");
    OpenModelRequest settings{.gradients = request_.gradients,
                              .device = device,
                              .may_generate = may_generate_ && &source == &request_.reference,
                              .trusts_remote_code = request_.trusts_remote_code,
                              .prompts = request_.prompts};
    if (example_host_ && example_host_ != registry.host && !is_native_file(source)) settings.context = export_context();
    LoadedModel model = read_model(source, registry, std::move(settings));
    if (!model.python) return model;
    if (hosts_.empty()) example_host_ = registry.host;
    if (!std::ranges::contains(hosts_, registry.host)) hosts_.push_back(registry.host);
    return model;
  }

  /// What another interpreter needs to call a model in the same way.
  Value export_context() const { return send(*example_host_, ExportContextRequest{}); }

  std::optional<Example> find_example() const {
    std::optional<Example> example = example_host_ ? example_in(*example_host_) : std::nullopt;
    for (const ServicePtr& host : hosts_) example = example ? example : example_in(*host);
    return example;
  }

  /// An ONNX input that has a default stays a constant, unless the user gives a value for it.
  void feed_given_defaults(const std::optional<Example>& example) {
    const onnx::Model& model = *reference_->onnx;
    if (model.input_defaults().empty()) return;
    std::vector<std::string> names = list_tensor_names(request_.input_files, checkpoint_reader({}, home_.host));
    if (example) names.append_range(get_names(example->specs));
    if (example && example->specs.size() == model.inputs().size() + model.input_defaults().size())
      names.append_range(std::views::keys(model.input_defaults()));
    reference_->onnx = model.with_inputs(names);
  }

  /// Throws Unavailable if a candidate cannot do what is asked of it. Running it anyway would check something else.
  void require_fit(bool is_native, bool is_inference_only, bool is_onnxruntime) const {
    if (request_.gradients && (is_native || is_inference_only)) throw Unavailable("it has no gradients");
    if (request_.through && is_native)
      throw Unavailable("it runs outside Python, so it cannot be called through a function");
    if (is_onnxruntime && !request_.device.empty() && lower_case(request_.device) != "cpu")
      throw Unavailable(text("it runs on the CPU only, and not on {}", request_.device));
  }

  void settle_inputs(const std::optional<Example>& example) {
    const std::vector<InputSpec>& declared = job_.reference->description().inputs;
    job_.specs = example ? example->specs : declared;
    job_.language_model = example ? example->language_model : std::nullopt;
    if (!job_.language_model && request_.max_length > 0)
      throw UsageError("max_length is for a causal language model that is given without inputs");
    if (!job_.language_model && !request_.prompts.empty() && !is_pretrained_model(request_.reference))
      throw UsageError("a prompt needs a reference with a tokenizer. Give it as hf:ID or as a directory");
    if (job_.language_model) {
      job_.language_model->max_length = request_.max_length;
      first_sample_ = example->inputs;
      return;
    }
    const auto is_declared = [&](const InputSpec& spec) {
      return std::ranges::count(declared, spec.name, &InputSpec::name) > 0;
    };
    if (reference_->is_native() && job_.specs.size() == declared.size() &&
        !std::ranges::all_of(job_.specs, is_declared)) {
      for (std::size_t k = 0; k < declared.size(); ++k) job_.specs[k].name = declared[k].name;
    }

    SampleSignature signature{job_.specs, request_.options.shapes};
    if (reference_->onnx) signature.defaults = reference_->onnx->input_defaults();
    job_.sample_loaders =
        read_samples(request_.input_files, signature, checkpoint_reader({}, home_.host), unused_inputs_);
    job_.samples = request_.samples;
    if (job_.samples.empty() && job_.sample_loaders.empty()) {
      if (!example) return;
      job_.samples = {example->inputs};
    }
    first_sample_ = job_.samples.empty() ? job_.sample_loaders[0]() : job_.samples[0];

    // A conversion is given the model's own example, aliasing included, unless other shapes are asked for.
    const Inputs first = apply_given_shapes(*first_sample_, job_.specs, request_.options);
    const auto alike = [](const Tensor& a, const Tensor& b) {
      return a.shape() == b.shape() && a.dtype() == b.dtype();
    };
    if (!example || !std::ranges::equal(first, example->inputs, alike)) other_example_ = first;
  }

  template <class Make>
  void add(const std::string& name, bool is_converted, Make make) {
    Candidate& candidate = job_.candidates.emplace_back(name, nullptr, "", is_converted);
    try {
      const ExecutablePtr runner = make();
      candidate.runner =
          job_.language_model && runner->description().flat_outputs ? create_generation_driver(runner) : runner;
    } catch (const Unavailable& error) {
      candidate.why_not = error.what();
      candidate.is_available = false;
    } catch (const ModelError& error) {
      candidate.why_not = "the conversion failed: " + summarize_error(error.what());
    }
  }

  /// On some devices OpenVINO computes in 16 bits unless it is told otherwise. float32 shows more, so both are checked.
  void add_at_default_precision(const std::string& key,
                                const std::function<void(const BackendRegistry&)>& add_candidate) {
    BackendRegistry registry = get_registry_for(key);
    const std::optional<DType> precision =
        try_run([&] { return registry.openvino->get_default_precision(); }).value_or(std::nullopt);
    if (!precision || request_.options.precision) return;
    registry.openvino = std::make_shared<OpenVino>(get_environment(request_, request_.candidate_python),
                                                   registry.timeout, request_.device, precision);
    add_candidate(registry);
    job_.candidates.back().precision = precision;
  }

  void convert(const std::string& name, const BackendRegistry& registry, const std::string& label) {
    const std::optional<Target> target = target_named(name, reference_->framework());
    if (!target) {
      const std::string others = target_names(reference_->framework());
      throw UsageError(text(
          "{} cannot be converted to {}. {}", job_.reference_name, name,
          others.empty() ? "Convert it yourself, and give the result as the candidate" : "Its targets are: " + others));
    }
    progress("converting to " + name);
    require_movable(request_.reference.key, target->is(Target::native));
    add(label, true, [&] {
      require_fit(target->is(Target::native), target->is(Target::inference_only),
                  target->is(Target::native) && name != "openvino");
      if (reference_->onnx) {
        const bool is_openvino = name == "openvino";
        const ExecutionConfig config{.unoptimized = is_openvino ? reference_->open(home_, false) : nullptr};
        return get_or_throw(registry.get_backend(is_openvino).load_model({reference_->onnx}, config));
      }
      return (away_ ? read(request_.reference, registry, "") : *reference_).python->convert(*target, other_example_);
    });
  }

  const Request& request_;
  bool may_generate_;
  CheckOptions options_ = request_.options;
  BackendRegistry home_;
  std::optional<BackendRegistry> away_;
  std::vector<ServicePtr> hosts_;  ///< The Python hosts that have opened a model, in that order.
  ServicePtr example_host_;        ///< The first of those, and until there is one, the host in this process.
  std::optional<LoadedModel> reference_, candidate_;
  Job job_;
  std::vector<NotRun> unused_inputs_;
  std::optional<Inputs> first_sample_, other_example_;
};

}  // namespace

Report check(const Request& request) {
  try {
    Loader loader(request, true);
    loader.open_ahead();
    loader.open_reference();
    if (request.recall) {
      if (std::optional<Report> known = request.recall(loader.fingerprint())) return std::move(*known);
    }
    loader.add_candidates();
    const Job& job = loader.job();
    Report report = job.reference ? check(job, loader.options())
                                  : check_recording(job.reference_name, job.candidates, request.options);
    report.not_run.append_range(loader.unused_inputs());
    return report;
  } catch (const Unavailable& error) {
    Report report;
    report.reference.name = request.reference.name;
    report.seed = request.options.seed;
    report.not_run.push_back({request.reference.name, error.what()});
    return report;
  }
}

int record(const Request& request, const fs::path& file) {
  if (names_recording(request.reference))
    throw UsageError(text("{} is not a model, so it cannot be recorded", request.reference.name));
  if (lower_case(file.extension()) != ".safetensors")
    throw UsageError(text("the name of a recording ends in .safetensors, and {} does not", file.string()));
  Loader loader(request, false);
  loader.open_reference();
  return record(loader.job(), file, loader.options());
}

decltype(DiffOptions::read_checkpoint) checkpoint_reader(const Environment& environment, ServicePtr host) {
  return [host = host ? std::move(host) : python_worker(environment),
          mutex = std::make_shared<std::mutex>()](const fs::path& path) {
    const std::scoped_lock lock(*mutex);
    try {
      return send(*host, CheckpointRequest{path});
    } catch (const std::runtime_error& error) {
      throw UsageError(summarize_error(error.what()));
    }
  };
}

}  // namespace twinrun
