#include "twinrun/tensor.h"

#include <algorithm>

#include "base/text.h"
#include "cuda/memory.h"
#include "tensor/device_operations.h"
#include "tensor/elements.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

Shape row_major_strides(const Shape& shape, DType dtype) {
  Shape strides(shape.size());
  auto stride = static_cast<std::int64_t>(item_size(dtype));
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= std::max<std::int64_t>(shape[axis], 1)) {
    strides[axis] = stride;
  }
  return strides;
}

std::byte* copy_axis(const Tensor& tensor, std::size_t axis, const std::byte* source, std::byte* destination) {
  const std::int64_t count = tensor.shape()[axis];
  const std::int64_t stride = tensor.strides()[axis];
  if (axis + 1 == tensor.rank()) {
    gather(source, stride, item_size(tensor.dtype()), count, destination);
    return destination + (count * item_size(tensor.dtype()));
  }
  for (std::int64_t k = 0; k < count; ++k)
    destination = copy_axis(tensor, axis + 1, source + (k * stride), destination);
  return destination;
}

const std::byte* scatter_axis(const Tensor& tensor, std::size_t axis, const std::byte* source, std::byte* destination) {
  const std::size_t size = item_size(tensor.dtype());
  if (axis == tensor.rank()) {
    std::memcpy(destination, source, size);
    return source + size;
  }
  for (std::int64_t k = 0; k < tensor.shape()[axis]; ++k)
    source = scatter_axis(tensor, axis + 1, source, destination + (k * tensor.strides()[axis]));
  return source;
}

}  // namespace

std::int64_t element_count(const Shape& shape) {
  constexpr std::int64_t most = std::int64_t{1} << 56;
  if (shape.size() > max_rank) throw UsageError(text("a tensor has over {} axes", max_rank));
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > most / count) throw UsageError(text("no tensor can have the shape [{}]", join(shape)));
    count *= std::max<std::int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

Shape unravel(std::int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

Tensor::Tensor(DType dtype, Shape shape, Device device)
    : Tensor(dtype, std::move(shape), {}, nullptr, nullptr, device) {
  if (!device.is_cpu()) {
    const std::shared_ptr<void> block = cuda::allocate_memory(device.index, byte_size());
    data_ = static_cast<std::byte*>(block.get());
    owner_ = block;
    return;
  }
  // An aligned allocation cannot reuse a freed block of the same size, so the heap would grow without end.
  constexpr std::size_t cache_line = 64;
  const std::shared_ptr<std::byte[]> block(new std::byte[byte_size() + cache_line]);
  data_ = block.get() + (-reinterpret_cast<std::uintptr_t>(block.get()) % cache_line);
  owner_ = block;
}

Tensor::Tensor(DType dtype, Shape shape, Shape strides, const void* data, std::shared_ptr<const void> owner,
               Device device)
    : dtype_(dtype),
      device_(device),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      size_(element_count(shape_)),
      data_(static_cast<std::byte*>(const_cast<void*>(data))),
      owner_(std::move(owner)) {
  if (strides_.empty()) strides_ = row_major_strides(shape_, dtype_);
}

bool Tensor::is_contiguous() const {
  auto stride = static_cast<std::int64_t>(item_size(dtype_));
  for (std::size_t axis = rank(); size_ > 0 && axis-- > 0; stride *= shape_[axis]) {
    if (shape_[axis] > 1 && strides_[axis] != stride) return false;
  }
  return true;
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_, device_);
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::to(Device device) const {
  if (device == device_) return *this;
  Tensor copy(dtype_, shape_, device);
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::as_strided(Shape shape, Shape strides, std::int64_t byte_offset) const {
  return {dtype_, std::move(shape), std::move(strides), data_ + byte_offset, owner_, device_};
}

void Tensor::copy_from(const Tensor& source) const {
  if (size_ == 0) return;
  if (device_.is_cpu()) {
    if (is_contiguous()) return source.copy_to(data_);
    scatter_axis(*this, 0, source.to(device_).contiguous().data(), data_);
  } else if (source.device_ == device_ || !is_contiguous()) {
    copy_on_device(*this, source.to(device_));
  } else {
    cuda::copy_to_device(device_.index, data_, source.to({}).contiguous().data(), byte_size());
  }
}

void Tensor::copy_to(std::byte* destination) const {
  if (size_ == 0) return;
  if (!device_.is_cpu()) {
    cuda::copy_to_host(device_.index, destination, contiguous().data(), byte_size());
  } else if (is_contiguous()) {
    std::memcpy(destination, data_, byte_size());
  } else {
    copy_axis(*this, 0, data_, destination);
  }
}

Tensor Tensor::reshaped(Shape shape) const {
  if (shape == shape_) return *this;
  if (element_count(shape) != size_) throw UsageError(text("cannot view {} as [{}]", describe(*this), join(shape)));
  const Tensor packed = contiguous();
  return {dtype_, std::move(shape), {}, packed.data_, packed.owner_, device_};
}

Tensor Tensor::permuted(std::span<const std::size_t> axes) const {
  Tensor view = *this;
  for (std::size_t k = 0; k < axes.size(); ++k) {
    view.shape_[k] = shape_[axes[k]];
    view.strides_[k] = strides_[axes[k]];
  }
  return view;
}

Tensor Tensor::cropped(Shape shape) const { return as_strided(std::move(shape), strides_); }

Tensor Tensor::as_real() const {
  if (!is_complex(dtype_)) return *this;
  Shape shape = shape_;
  Shape strides = strides_;
  shape.push_back(2);
  strides.push_back(static_cast<std::int64_t>(item_size(dtype_) / 2));
  return {real_part(dtype_), std::move(shape), std::move(strides), data_, owner_, device_};
}

Tensor from_bytes(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {DType::uint8, {std::ssize(*owner)}, {}, owner->data(), owner};
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.device() == b.device() && a.data() == b.data() && a.strides() == b.strides()) return true;
  if (a.device().is_cpu() && b.device().is_cpu()) return a.contiguous().bytes() == b.contiguous().bytes();
  const Device device = (a.device().is_cpu() ? b : a).device();
  return are_identical_on_device(a.to(device), b.to(device));
}

std::string describe(const Tensor& tensor) { return text("{}[{}]", name(tensor.dtype()), join(tensor.shape())); }

}  // namespace twinrun
