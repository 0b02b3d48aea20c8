#include "backends/onnxruntime/service.h"

#include <dlfcn.h>
#include <malloc.h>
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <map>

#include "backends/onnxruntime/requests.h"
#include "base/text.h"
#include "base/threads.h"
#include "formats/onnx_tensor.h"
#include "tensor/digest.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// The oldest C API with all that is used here, which is ONNX Runtime 1.14's.
constexpr std::uint32_t api_version = 14;

/// The runtime numbers its element types as TensorProto does up to 23, and in an order of its own from there.
constexpr int first_own_code = 24;
constexpr int float8_e8m0_code = 26;

int get_element_code(DType dtype) { return dtype == DType::float8_e8m0fnu ? float8_e8m0_code : onnx::code_of(dtype); }

std::optional<DType> get_element_dtype(int code) {
  if (code == float8_e8m0_code) return DType::float8_e8m0fnu;
  return code < first_own_code ? onnx::dtype_of(code) : std::nullopt;
}

class OrtService : public Service {
 public:
  explicit OrtService(std::string library) : library_(std::move(library)) {}

  bool keeps_nothing() const override { return true; }

  Value call(const std::string& method, const Value& request, double /*timeout*/) override {
    if (environment_ == nullptr) load();
    if (method == AboutRequest::method) return Writer::of(about_);
    if (const auto node = receive<OrtRunNodeRequest>(method, request)) return run(node_session(*node).get(), node->run);
    if (const auto ahead = receive<OrtOpenAheadRequest>(method, request)) return open_ahead(ahead->sessions);
    const std::int64_t id = get_handle_id(request);
    if (const auto feed = receive<OrtRunRequest>(method, request)) return run(sessions_.at(id).get(), *feed);
    sessions_.erase(id);
    if (method == ReleaseRequest::method) return malloc_trim(0);
    passes_.clear();
    const auto session = read_as<OrtOpenRequest>(request);
    auto ready = ahead_.extract(key_of(session));
    sessions_[id] = ready ? std::move(ready.mapped()) : open(session);
    return Value::list(passes_);
  }

 private:
  void check(OrtStatus* status) const {
    if (status == nullptr) return;
    const std::string message = api_->GetErrorMessage(status);
    api_->ReleaseStatus(status);
    throw ModelError(ModelError::Kind::raised, message);
  }

  /// Calls a function of the API whose last argument receives a new object.
  template <class T, class Make, class... Arguments>
  std::shared_ptr<T> make(void (*release)(T*), Make function, Arguments... arguments) const {
    T* object = nullptr;
    check(function(arguments..., &object));
    return {object, release};
  }

  void load() {
    void* library = dlopen(library_.c_str(), RTLD_NOW);
    void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
    if (entry == nullptr) {
      throw Unavailable(
          text("ONNX Runtime was not found ({}). Run `pip install onnxruntime`, or set "
               "TWINRUN_ONNXRUNTIME to the path of its library",
               static_cast<const char*>(dlerror())));
    }
    const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
    api_ = base->GetApi(api_version);
    if (api_ == nullptr) {
      throw Unavailable(text("ONNX Runtime {} is too old. Run `pip install -U onnxruntime`", base->GetVersionString()));
    }
    Dl_info origin{};
    dladdr(entry, &origin);
    about_ = {base->GetVersionString(), origin.dli_fname};

    // One pool for all sessions makes a session cheap. It must not spin, as the other side runs next.
    const auto threads = make(api_->ReleaseThreadingOptions, api_->CreateThreadingOptions);
    check(api_->SetGlobalIntraOpNumThreads(threads.get(), static_cast<int>(thread_limit())));
    check(api_->SetGlobalInterOpNumThreads(threads.get(), 1));
    check(api_->SetGlobalSpinControl(threads.get(), 0));
    check(api_->CreateEnvWithCustomLoggerAndGlobalThreadPools(&log, this, ORT_LOGGING_LEVEL_FATAL, "twinrun",
                                                              threads.get(), &environment_));
    check(api_->DisableTelemetryEvents(environment_));
    check(api_->GetAllocatorWithDefaultOptions(&allocator_));
    check(api_->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory_));
  }

  /// The log is the only list that the runtime gives of its passes: "GraphTransformer NAME modified: 1 ...".
  static void log(void* self, OrtLoggingLevel /*level*/, const char* /*category*/, const char* /*id*/,
                  const char* /*location*/, const char* message) {
    const std::vector<std::string> words = split(message, ' ');
    if (words.size() < 3 || words[0] != "GraphTransformer" || words[2] != "modified:") return;
    auto& passes = static_cast<OrtService*>(self)->passes_;
    if (std::ranges::count(passes, words[1]) == 0) passes.push_back(words[1]);
  }

  std::shared_ptr<OrtSession> open(const OrtOpenRequest& request) {
    const auto owner = make(api_->ReleaseSessionOptions, api_->CreateSessionOptions);
    OrtSessionOptions* options = owner.get();
    const auto configure = [&](const char* key, const std::string& value) {
      if (!value.empty()) check(api_->AddSessionConfigEntry(options, key, value.c_str()));
    };
    check(api_->DisablePerSessionThreads(options));
    check(api_->DisableCpuMemArena(options));
    check(api_->DisableMemPattern(options));
    check(api_->SetSessionLogSeverityLevel(options,
                                           request.lists_passes ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_FATAL));
    check(api_->SetSessionGraphOptimizationLevel(options, request.optimizes ? ORT_ENABLE_ALL : ORT_DISABLE_ALL));
    // The runtime splits this at semicolons, though its header says commas.
    configure("optimization.disable_specified_optimizers", join(request.disabled_passes, ";"));
    if (request.path) {
      return make(api_->ReleaseSession, api_->CreateSession, environment_, request.path->c_str(), options);
    }
    configure("session.model_external_initializers_file_folder_path", request.directory);
    const Tensor& bytes = request.bytes.value();
    return make(api_->ReleaseSession, api_->CreateSessionFromArray, environment_, bytes.data(), bytes.byte_size(),
                options);
  }

  static std::string key_of(const OrtOpenRequest& request) {
    return digest(Value::List{request.path.value_or(""), request.optimizes, Value::list(request.disabled_passes)});
  }

  /// The runtime loads a file on one thread, so two load in the time of one.
  Value open_ahead(const std::vector<OrtOpenRequest>& requests) {
    std::vector<std::shared_ptr<OrtSession>> opened(requests.size());
    for_each_index(requests.size(), thread_limit(), [&](std::size_t k) { opened[k] = open(requests[k]); });
    for (std::size_t k = 0; k < requests.size(); ++k) ahead_[key_of(requests[k])] = opened[k];
    return malloc_trim(0);
  }

  std::shared_ptr<OrtSession> node_session(const OrtRunNodeRequest& request) {
    constexpr std::size_t max_cached = 256;
    constexpr std::size_t longest_kept = 16 << 10;
    const std::string_view bytes = request.session.bytes.value().bytes();
    if (!request.is_shared || bytes.size() > longest_kept) return open(request.session);
    if (nodes_.size() > max_cached) nodes_.clear();
    std::shared_ptr<OrtSession>& session = nodes_[request.session.directory + std::string(bytes)];
    if (!session) session = open(request.session);
    return session;
  }

  std::shared_ptr<OrtValue> to_ort(const Value& value) const {
    if (const auto* list = value.get_if<Value::List>()) {
      std::vector<std::shared_ptr<OrtValue>> owners;
      std::vector<const OrtValue*> items;
      for (const Value& item : *list) items.push_back(owners.emplace_back(to_ort(item)).get());
      return make(api_->ReleaseValue, api_->CreateValue, items.data(), items.size(), ONNX_TYPE_SEQUENCE);
    }
    const auto& tensor = value.get<Tensor>();
    return make(api_->ReleaseValue, api_->CreateTensorWithDataAsOrtValue, memory_, tensor.data(), tensor.byte_size(),
                tensor.shape().data(), tensor.rank(),
                static_cast<ONNXTensorElementDataType>(get_element_code(tensor.dtype())));
  }

  Value from_ort(const std::shared_ptr<OrtValue>& value) const {
    int has_value = 0;
    if (value) check(api_->HasValue(value.get(), &has_value));
    if (has_value == 0) return {};  // An optional that holds nothing.
    ONNXType type = ONNX_TYPE_UNKNOWN;
    check(api_->GetValueType(value.get(), &type));
    if (type == ONNX_TYPE_SEQUENCE || type == ONNX_TYPE_MAP) {  // A map comes as its keys and its values.
      std::size_t count = 0;
      check(api_->GetValueCount(value.get(), &count));
      Value::List items;
      for (std::size_t k = 0; k < count; ++k) {
        items.push_back(
            from_ort(make(api_->ReleaseValue, api_->GetValue, value.get(), static_cast<int>(k), allocator_)));
      }
      return items;
    }
    if (type != ONNX_TYPE_TENSOR) return {};
    const auto info = make(api_->ReleaseTensorTypeAndShapeInfo, api_->GetTensorTypeAndShape, value.get());
    ONNXTensorElementDataType code{};
    std::size_t rank = 0;
    check(api_->GetTensorElementType(info.get(), &code));
    check(api_->GetDimensionsCount(info.get(), &rank));
    Shape shape(rank);
    check(api_->GetDimensions(info.get(), shape.data(), rank));
    if (code == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return strings(value.get(), element_count(shape));
    const std::optional<DType> dtype = get_element_dtype(code);
    if (!dtype) throw Unavailable(text("values of ONNX Runtime's type {} cannot be compared", static_cast<int>(code)));
    void* data = nullptr;
    check(api_->GetTensorMutableData(value.get(), &data));
    return Tensor(*dtype, shape, {}, data, value);
  }

  Value strings(const OrtValue* value, std::size_t count) const {
    Value::List items;
    for (std::size_t k = 0; k < count; ++k) {
      std::size_t size = 0;
      check(api_->GetStringTensorElementLength(value, k, &size));
      std::string item(size, '\0');
      check(api_->GetStringTensorElement(value, size, k, item.data()));
      items.emplace_back(std::move(item));
    }
    return items;
  }

  Value run(OrtSession* session, const OrtRunRequest& request) const {
    std::vector<std::shared_ptr<OrtValue>> owners;
    std::vector<const char*> input_names;
    std::vector<const OrtValue*> inputs;
    for (const auto& [name, value] : request.inputs) {
      input_names.push_back(name.c_str());
      inputs.push_back(owners.emplace_back(to_ort(value)).get());
    }
    std::vector<const char*> output_names;
    for (const std::string& name : request.outputs) output_names.push_back(name.c_str());
    std::vector<OrtValue*> outputs(output_names.size());
    check(api_->Run(session, nullptr, input_names.data(), inputs.data(), inputs.size(), output_names.data(),
                    outputs.size(), outputs.data()));
    owners.clear();
    for (OrtValue* output : outputs) owners.emplace_back(output, api_->ReleaseValue);
    Value::List results;
    for (const auto& output : owners) results.push_back(from_ort(output));
    return results;
  }

  std::string library_;
  RuntimeVersion about_;
  // These last as long as the worker.
  const OrtApi* api_ = nullptr;
  OrtEnv* environment_ = nullptr;
  OrtAllocator* allocator_ = nullptr;
  OrtMemoryInfo* memory_ = nullptr;
  std::map<std::int64_t, std::shared_ptr<OrtSession>> sessions_;
  std::map<std::string, std::shared_ptr<OrtSession>> nodes_, ahead_;
  std::vector<std::string> passes_;
};

}  // namespace

ServicePtr make_ort_service(std::string library) { return std::make_shared<OrtService>(std::move(library)); }

}  // namespace twinrun
