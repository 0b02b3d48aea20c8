#include "backends/openvino/service.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <map>

#include "backends/openvino/requests.h"
#include "base/text.h"
#include "base/threads.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

// The few types of the C API that are used here. They are declared, so that building needs no OpenVINO.
struct OvShape {
  std::int64_t rank;
  const std::int64_t* sizes;
};
struct OvVersion {
  const char *build, *description;
};
struct OvDevices {
  char** names;
  std::size_t count;
};

/// ov_element_type_e, as it has been since 2025.1.
constexpr auto codes = std::to_array<std::pair<int, DType>>({
    {1, DType::boolean},
    {2, DType::bfloat16},
    {3, DType::float16},
    {4, DType::float32},
    {5, DType::float64},
    {7, DType::int8},
    {8, DType::int16},
    {9, DType::int32},
    {10, DType::int64},
    {16, DType::uint8},
    {17, DType::uint16},
    {18, DType::uint32},
    {19, DType::uint64},
});

/// The devices that a name such as "GPU.1", "AUTO", "HETERO:GPU,CPU" or "BATCH:GPU(4)" requires.
std::vector<std::string> list_physical_devices(const std::string& device) {
  const std::string kind = device.substr(0, device.find(':'));
  if (kind != "AUTO" && kind != "HETERO" && kind != "MULTI" && kind != "BATCH") return {device};
  std::vector<std::string> members;
  for (const std::string& member : split(device.substr(std::min(kind.size() + 1, device.size())), ',')) {
    if (!member.starts_with('-')) members.push_back(member.substr(0, member.find('(')));
  }
  return members;
}

class OpenVinoService : public Service {
 public:
  explicit OpenVinoService(std::string library) : path_(std::move(library)) {}

  Value call(const std::string& method, const Value& request, double /*timeout*/) override {
    if (!core_) load();
    if (const auto query = receive<AboutRequest>(method, request)) return Writer::of(about(query->device));
    const std::int64_t id = get_handle_id(request);
    if (const auto feed = receive<OpenVinoRunRequest>(method, request)) {
      Session& session = sessions_.at(id);
      // A model's variables are its request's, and the C API has no other way to reset them.
      if (!session.inference || feed->resets)
        session.inference =
            make("ov_infer_request_free", "ov_compiled_model_create_infer_request", session.compiled.get());
      return run(session, feed->inputs);
    }
    sessions_.erase(id);
    if (const auto model = receive<OpenVinoOpenRequest>(method, request)) sessions_[id] = open(*model);
    return {};
  }

 private:
  using Object = std::shared_ptr<void>;

  struct Session {
    OpenVinoOpenRequest request;  ///< The model's weights stay in it.
    Object model, compiled, inference;
  };

  template <class Signature>
  Signature* function(const char* name) const {
    void* found = dlsym(library_, name);
    if (found == nullptr) throw Unavailable(text("this OpenVINO has no {}. Run `pip install -U openvino`", name));
    return reinterpret_cast<Signature*>(found);
  }

  void check(int status) const {
    if (status == 0) return;
    const char* message = function<const char*()>("ov_get_last_err_msg")();
    throw ModelError(ModelError::Kind::raised, message != nullptr ? message : text("OpenVINO gave status {}", status));
  }

  template <class... Arguments>
  void invoke(const char* name, Arguments... arguments) const {
    check(function<int(Arguments...)>(name)(arguments...));
  }

  /// Calls a function whose last argument receives a new object.
  template <class... Arguments>
  Object make(const char* release, const char* name, Arguments... arguments) const {
    void* object = nullptr;
    invoke(name, arguments..., &object);
    return {object, function<void(void*)>(release)};
  }

  void load() {
    library_ = dlopen(path_.c_str(), RTLD_NOW);
    if (library_ == nullptr) {
      throw Unavailable(
          text("OpenVINO was not found ({}). Run `pip install openvino`, or set TWINRUN_OPENVINO to the path of its C "
               "library",
               static_cast<const char*>(dlerror())));
    }
    OvVersion version{};
    invoke("ov_get_openvino_version", &version);
    version_ = split(version.build, '-').front();
    if (comes_first(version_, "2025.1"))
      throw Unavailable(text("OpenVINO {} is too old. Run `pip install -U openvino`", version_));
    core_ = make("ov_core_free", "ov_core_create");
  }

  /// Empty for float32, and for a virtual device, which has no such property.
  std::string get_default_precision(const std::string& device) const {
    char* found = nullptr;
    if (function<int(void*, const char*, const char*, char**)>("ov_core_get_property")(
            core_.get(), device.c_str(), "INFERENCE_PRECISION_HINT", &found) != 0)
      return {};
    const std::string hint = found;
    function<void(const char*)>("ov_free")(found);
    return hint == "bf16" ? "bfloat16" : (hint == "f16" ? "float16" : "");
  }

  RuntimeVersion about(const std::string& device) const {
    if (device != "CPU") {
      OvDevices devices{};
      invoke("ov_core_get_available_devices", core_.get(), &devices);
      const std::vector<std::string> names(devices.names, devices.names + devices.count);
      for (const std::string& member : list_physical_devices(device)) {
        if (std::ranges::none_of(names, [&](const std::string& name) { return name.starts_with(member); }))
          throw Unavailable(text("OpenVINO has no device {} here. It has: {}", member, join(names)));
      }
    }
    Dl_info origin{};
    dladdr(dlsym(library_, "ov_core_create"), &origin);
    return {version_, origin.dli_fname, get_default_precision(device)};
  }

  Object to_openvino(const Tensor& tensor) const {
    const auto* code = std::ranges::find(codes, tensor.dtype(), &std::pair<int, DType>::second);
    if (code == codes.end()) throw Unavailable(text("{} cannot be passed to OpenVINO", name(tensor.dtype())));
    const OvShape shape{static_cast<std::int64_t>(tensor.rank()),
                        tensor.rank() > 0 ? tensor.shape().data() : tensor.strides().data()};
    return make("ov_tensor_free", "ov_tensor_create_from_host_ptr", code->first, shape, tensor.data());
  }

  Tensor from_openvino(const Object& tensor) const {
    int type = 0;
    OvShape shape{};
    void* data = nullptr;
    invoke("ov_tensor_get_element_type", tensor.get(), &type);
    const auto* code = std::ranges::find(codes, type, &std::pair<int, DType>::first);
    if (code == codes.end()) throw Unavailable(text("values of OpenVINO's type {} cannot be compared", type));
    // The C API has no shape of rank 0, and calls a scalar an invalid argument.
    constexpr int invalid_argument = -14;
    const int status = function<int(void*, OvShape*)>("ov_tensor_get_shape")(tensor.get(), &shape);
    if (status != invalid_argument) check(status);
    Shape sizes(shape.sizes, shape.sizes + shape.rank);
    function<int(OvShape*)>("ov_shape_free")(&shape);
    if (element_count(sizes) > 0) invoke("ov_tensor_data", tensor.get(), &data);
    return {code->second, std::move(sizes), {}, data, tensor};
  }

  Session open(const OpenVinoOpenRequest& request) const {
    Session session{request};
    if (request.path) {
      session.model = make("ov_model_free", "ov_core_read_model", core_.get(), request.path->c_str(), nullptr);
    } else {
      const Tensor& bytes = request.bytes.value();
      const std::optional<Tensor>& weights = request.weights;
      const Object held = weights && weights->size() > 0 ? to_openvino(*weights) : nullptr;
      session.model = make("ov_model_free", "ov_core_read_model_from_memory_buffer", core_.get(), bytes.data(),
                           bytes.byte_size(), held.get());
    }
    const std::string& device = request.device;
    const std::string threads = text("{}", thread_limit());
    void* compiled = nullptr;
    // Left to itself, the CPU plugin computes in bfloat16 wherever the processor can.
    check(function<int(void*, void*, const char*, std::size_t, void**, ...)>("ov_core_compile_model")(
        core_.get(), session.model.get(), device.c_str(), device == "CPU" ? 4 : 2, &compiled,
        "INFERENCE_PRECISION_HINT", request.precision_hint.c_str(), "INFERENCE_NUM_THREADS", threads.c_str()));
    session.compiled = {compiled, function<void(void*)>("ov_compiled_model_free")};
    return session;
  }

  Value run(const Session& session, const Value::Entries& inputs) const {
    std::size_t count = 0;
    invoke("ov_model_inputs_size", session.model.get(), &count);
    std::vector<Object> held;
    for (const auto& [name, value] : inputs) {
      void* tensor = held.emplace_back(to_openvino(value.get<Tensor>())).get();
      if (count == inputs.size()) {
        invoke("ov_infer_request_set_input_tensor_by_index", session.inference.get(), held.size() - 1, tensor);
      } else {  // It has dropped the inputs that the model does not use, and declines those.
        function<int(void*, const char*, void*)>("ov_infer_request_set_tensor")(session.inference.get(), name.c_str(),
                                                                                tensor);
      }
    }
    invoke("ov_infer_request_infer", session.inference.get());
    invoke("ov_model_outputs_size", session.model.get(), &count);
    Value::List outputs;
    for (std::size_t k = 0; k < count; ++k) {
      outputs.emplace_back(from_openvino(
          make("ov_tensor_free", "ov_infer_request_get_output_tensor_by_index", session.inference.get(), k)));
    }
    return outputs;
  }

  std::string path_, version_;
  void* library_ = nullptr;
  Object core_;
  std::map<std::int64_t, Session> sessions_;
};

}  // namespace

ServicePtr make_openvino_service(std::string library) { return std::make_shared<OpenVinoService>(std::move(library)); }

}  // namespace twinrun
