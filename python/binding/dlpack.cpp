#include "dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "cuda/context.h"

namespace twinrun::python {
namespace {

namespace nb = nanobind;

/// In the order of DType.
constexpr auto codes = std::to_array<std::uint8_t>({kDLBool,
                                                    kDLInt,
                                                    kDLInt,
                                                    kDLInt,
                                                    kDLInt,
                                                    kDLUInt,
                                                    kDLUInt,
                                                    kDLUInt,
                                                    kDLUInt,
                                                    kDLFloat8_e4m3fn,
                                                    kDLFloat8_e4m3fnuz,
                                                    kDLFloat8_e5m2,
                                                    kDLFloat8_e5m2fnuz,
                                                    kDLFloat8_e8m0fnu,
                                                    kDLFloat,
                                                    kDLBfloat,
                                                    kDLFloat,
                                                    kDLFloat,
                                                    kDLComplex,
                                                    kDLComplex,
                                                    kDLComplex});

DType get_dtype(const DLDataType& type) {
  for (std::size_t k = 0; k < codes.size(); ++k) {
    if (codes[k] == type.code && type.lanes == 1 && item_size(static_cast<DType>(k)) * 8 == type.bits)
      return static_cast<DType>(k);
  }
  throw nb::type_error("a tensor has a dtype that cannot be compared");
}

Device get_device(const DLDevice& device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
      return {};
    case kDLCUDA:
    case kDLCUDAManaged:
      return {Device::Kind::cuda, device.device_id};
    default:
      throw nb::type_error(
          text("a tensor is on DLPack device type {}, which is neither the CPU nor CUDA", int{device.device_type})
              .c_str());
  }
}

DLDevice to_dlpack(Device device) { return {device.is_cpu() ? kDLCPU : kDLCUDA, device.index}; }

template <class Managed>
Tensor import_tensor(nb::handle capsule, const char* name, const char* used_name, bool has_other_stream) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (managed == nullptr) throw nb::python_error();
  if constexpr (requires { managed->version; }) {
    if (managed->version.major != DLPACK_MAJOR_VERSION)
      throw nb::type_error(text("DLPack version {} is not supported", managed->version.major).c_str());
  }
  const DLTensor& source = managed->dl_tensor;
  const Device device = get_device(source.device);
  const DType dtype = get_dtype(source.dtype);
  Shape shape(source.shape, source.shape + source.ndim);
  if (source.data == nullptr && element_count(shape) > 0) throw nb::type_error("a tensor has elements but no storage");
  Shape strides(source.strides, source.strides != nullptr ? source.strides + source.ndim : nullptr);
  for (std::int64_t& stride : strides) stride *= static_cast<std::int64_t>(item_size(dtype));
  PyCapsule_SetName(capsule.ptr(), used_name);
  const std::shared_ptr<Managed> owner(managed, [device, has_other_stream](Managed* released) {
    if (has_other_stream && !device.is_cpu())
      cuda::ignore_device_errors([&] { cuda::synchronize_stream(device.index); });
    const nb::gil_scoped_acquire lock;
    if (released->deleter != nullptr) released->deleter(released);
  });
  return {dtype, std::move(shape), std::move(strides), static_cast<std::byte*>(source.data) + source.byte_offset, owner,
          device};
}

struct Exported {
  Tensor tensor;
  Shape shape, strides;
  bool has_other_stream = false;
  DLManagedTensor managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): filled in before use
};

void release_export(DLManagedTensor* managed) {
  const std::unique_ptr<Exported> exported(static_cast<Exported*>(managed->manager_ctx));
  // The memory is reused in the order of the engine's stream. The consumer's stream may have been destroyed by now.
  if (exported->has_other_stream)
    cuda::ignore_device_errors([&] { cuda::synchronize_device(exported->tensor.device().index); });
}

}  // namespace

Tensor from_capsule(nb::handle capsule, bool has_other_stream) {
  constexpr const char* versioned = "dltensor_versioned";
  return PyCapsule_IsValid(capsule.ptr(), versioned) != 0
             ? import_tensor<DLManagedTensorVersioned>(capsule, versioned, "used_dltensor_versioned", has_other_stream)
             : import_tensor<DLManagedTensor>(capsule, "dltensor", "used_dltensor", has_other_stream);
}

nb::tuple get_dlpack_device(const Tensor& tensor) {
  const DLDevice device = to_dlpack(tensor.device());
  return nb::make_tuple(int{device.device_type}, device.device_id);
}

nb::object to_capsule(const Tensor& tensor, std::optional<std::intptr_t> consumer_stream) {
  constexpr std::intptr_t unordered_stream = -1, legacy_default_stream = 1;
  const auto size = static_cast<std::int64_t>(item_size(tensor.dtype()));
  const bool aligned =
      reinterpret_cast<std::uintptr_t>(tensor.data()) % size == 0 &&
      std::ranges::all_of(tensor.strides(), [&](std::int64_t stride) { return stride >= 0 && stride % size == 0; });
  const Tensor source = aligned ? tensor : tensor.clone();
  const std::intptr_t stream = tensor.device().is_cpu() ? 0 : consumer_stream.value_or(0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes a stream as an integer
  if (stream > legacy_default_stream) cuda::make_stream_wait(tensor.device().index, reinterpret_cast<void*>(stream));
  auto* exported =
      new Exported{source, tensor.shape(), {}, stream > legacy_default_stream || stream == unordered_stream};
  for (const std::int64_t stride : exported->tensor.strides()) exported->strides.push_back(stride / size);
  const DLDataType type{codes[static_cast<std::size_t>(tensor.dtype())], static_cast<std::uint8_t>(size * 8), 1};
  exported->managed = {{exported->tensor.data(), to_dlpack(tensor.device()), static_cast<int>(tensor.rank()), type,
                        exported->shape.data(), exported->strides.data(), 0},
                       exported,
                       release_export};
  return nb::steal(PyCapsule_New(&exported->managed, "dltensor", [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;  // A consumer renames it.
    auto* unused = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    unused->deleter(unused);
  }));
}

}  // namespace twinrun::python
