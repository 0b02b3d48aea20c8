#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "twinrun/dtype.h"

namespace twinrun {

using Shape = std::vector<std::int64_t>;

inline constexpr std::size_t max_rank = 64;

/// Throws UsageError on a negative size, too many axes or a product that overflows.
std::int64_t element_count(const Shape& shape);
/// The coordinates of the element at a row-major position.
Shape unravel(std::int64_t position, const Shape& shape);

/// Where a tensor's elements are stored.
struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  bool is_cpu() const { return kind == Kind::cpu; }
  bool operator==(const Device&) const = default;
};

/// A strided view of elements that need not be aligned. Copies of a Tensor share the elements.
class Tensor {
 public:
  Tensor() = default;
  /// New row-major storage, left uninitialised.
  Tensor(DType dtype, Shape shape, Device device = {});
  /// A view of memory that `owner` keeps alive. Strides are in bytes, and none means row-major.
  Tensor(DType dtype, Shape shape, Shape strides, const void* data, std::shared_ptr<const void> owner,
         Device device = {});

  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  std::byte* data() const { return data_; }
  std::size_t rank() const { return shape_.size(); }
  std::int64_t size() const { return size_; }
  std::size_t byte_size() const { return static_cast<std::size_t>(size_) * item_size(dtype_); }
  /// The elements of a row-major tensor.
  std::string_view bytes() const { return {reinterpret_cast<const char*>(data_), byte_size()}; }

  bool is_contiguous() const;
  Tensor contiguous() const { return is_contiguous() ? *this : clone(); }
  /// A row-major copy on the same device.
  Tensor clone() const;
  /// This tensor if it is on `device`, and otherwise a row-major copy there.
  Tensor to(Device device) const;
  /// A view of the same storage, `byte_offset` further on. Strides are in bytes.
  Tensor as_strided(Shape shape, Shape strides, std::int64_t byte_offset = 0) const;
  /// Overwrites this view's elements with those of `source`, which has the same dtype and shape.
  void copy_from(const Tensor& source) const;
  /// Writes the elements in row-major order.
  void copy_to(std::byte* destination) const;

  Tensor reshaped(Shape shape) const;
  Tensor permuted(std::span<const std::size_t> axes) const;
  /// The leading corner of this shape.
  Tensor cropped(Shape shape) const;
  /// A complex tensor with its parts along a new last axis. Any other is returned as it is.
  Tensor as_real() const;

 private:
  DType dtype_ = DType::float32;
  Device device_;
  Shape shape_{0};
  Shape strides_{4};
  std::int64_t size_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// The elements in row-major order, two for each complex number.
std::vector<double> to_doubles(const Tensor& tensor);
/// The inverse of to_doubles. Floats round to nearest and integers saturate.
Tensor from_doubles(DType dtype, Shape shape, std::span<const double> values);
Tensor cast(const Tensor& tensor, DType dtype);
/// A vector of uint8 that owns the text.
Tensor from_bytes(std::string bytes);
/// Whether dtype, shape and bits are the same.
bool identical(const Tensor& a, const Tensor& b);

/// For example "float32[2, 3]".
std::string describe(const Tensor& tensor);

}  // namespace twinrun
