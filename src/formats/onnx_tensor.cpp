#include "formats/onnx_tensor.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.h"
#include "formats/protobuf.h"
#include "twinrun/error.h"

namespace twinrun::onnx {
namespace {

namespace fs = std::filesystem;
using protobuf::Field;
using protobuf::Fields;

enum TensorField : std::uint8_t {
  dims = 1,
  data_type = 2,
  float_data = 4,
  int32_data = 5,
  int64_data = 7,
  tensor_name = 8,
  raw_data = 9,
  double_data = 10,
  uint64_data = 11,
  external_data = 13,
  data_location = 14,
};

constexpr auto codes = std::to_array<std::pair<int, DType>>({
    {1, DType::float32},
    {2, DType::uint8},
    {3, DType::int8},
    {4, DType::uint16},
    {5, DType::int16},
    {6, DType::int32},
    {7, DType::int64},
    {9, DType::boolean},
    {10, DType::float16},
    {11, DType::float64},
    {12, DType::uint32},
    {13, DType::uint64},
    {14, DType::complex64},
    {15, DType::complex128},
    {16, DType::bfloat16},
    {17, DType::float8_e4m3fn},
    {18, DType::float8_e4m3fnuz},
    {19, DType::float8_e5m2},
    {20, DType::float8_e5m2fnuz},
    {24, DType::float8_e8m0fnu},
});

bool is_inside(const fs::path& path, const fs::path& directory) {
  const fs::path relative = path.lexically_relative(directory);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

std::optional<DType> dtype_of(std::int64_t code) {
  const auto* found = std::ranges::find(codes, code, &std::pair<int, DType>::first);
  return found == codes.end() ? std::nullopt : std::optional(found->second);
}

int code_of(DType dtype) {
  const auto* found = std::ranges::find(codes, dtype, &std::pair<int, DType>::second);
  if (found == codes.end()) throw UsageError(text("ONNX has no type for {}", name(dtype)));
  return found->first;
}

StoredTensor TensorReader::read(std::string_view message) {
  StoredTensor stored;
  Shape shape;
  std::optional<DType> dtype;
  Bytes data{{}, file_.owner};
  std::string listed;
  std::vector<std::int64_t> integers;
  std::map<std::string, std::string> location;
  bool is_external = false;
  for (const Field& field : Fields(message)) {
    const std::uint32_t number = field.number;
    if (number == dims) field.append_to(shape);
    if (number == data_type) dtype = dtype_of(field.integer());
    if (number == tensor_name) stored.name = field.bytes;
    if (number == raw_data) data.view = field.bytes;
    if (number == float_data || number == double_data) listed += field.bytes;
    if (number == int32_data || number == int64_data || number == uint64_data) field.append_to(integers);
    if (number == external_data) location.insert(protobuf::string_entry(field.bytes));
    if (number == data_location) is_external = field.integer() == 1;
  }
  if (is_external) stored.external_data = data = external(location);
  if (!dtype) return stored;

  // An integer list holds each element's bits in its low bytes, for narrow floats too.
  for (const std::int64_t bits : integers) {
    listed.append(reinterpret_cast<const char*>(&bits), std::min(item_size(*dtype), sizeof bits));
  }
  if (!listed.empty()) data = own(std::move(listed));
  const Tensor tensor(*dtype, shape, {}, data.view.data(), data.owner);
  if (is_external ? data.view.size() < tensor.byte_size() : data.view.size() != tensor.byte_size()) {
    throw UsageError(text("tensor \"{}\" is {}, which takes {} bytes, but it holds {}", stored.name, describe(tensor),
                          tensor.byte_size(), data.view.size()));
  }
  stored.tensor = tensor;
  return stored;
}

fs::path TensorReader::resolve_location(const std::string& location) const {
  std::error_code error;
  const fs::path joined = directory_ / location;
  const fs::path resolved = fs::weakly_canonical(joined, error);
  // A hub's cache links a model and its data into one directory of blobs.
  const bool is_beside_target = !path_.empty() && is_inside(joined.lexically_normal(), directory_.lexically_normal()) &&
                                is_inside(resolved, fs::weakly_canonical(path_, error).parent_path());
  if (!is_beside_target && !is_inside(resolved, fs::weakly_canonical(directory_, error)))
    throw UsageError(text("it refers to \"{}\", which is outside its directory; copy that data next to it", location));
  return resolved;
}

Bytes TensorReader::external(const std::map<std::string, std::string>& entries) {
  const auto entry = [&](const char* key) { return entries.contains(key) ? entries.at(key) : std::string(); };
  const std::string location = entry("location");
  if (directory_.empty()) {
    throw UsageError(text("its weights are in \"{}\"; pass the model's path, so that they can be found", location));
  }
  if (!mapped_.contains(location)) mapped_[location] = map_file(resolve_location(location));
  Bytes data = mapped_[location];
  data.view.remove_prefix(
      std::min<std::uint64_t>(std::strtoull(entry("offset").c_str(), nullptr, 10), data.view.size()));
  if (const std::uint64_t length = std::strtoull(entry("length").c_str(), nullptr, 10); length > 0)
    data.view = data.view.substr(0, length);
  return data;
}

std::string write_tensor(std::string_view name, const Tensor& tensor) {
  std::string message;
  for (const std::int64_t size : tensor.shape()) message += protobuf::integer_field(dims, size);
  message += protobuf::integer_field(data_type, code_of(tensor.dtype())) + protobuf::bytes_field(tensor_name, name);
  return message + protobuf::bytes_field(raw_data, tensor.to({}).contiguous().bytes());
}

std::string inline_external_data(std::string_view message, std::string_view data) {
  std::string inlined;
  for (const Field& field : Fields(message)) {
    if (field.number != external_data && field.number != data_location) inlined += field.whole;
  }
  return inlined + protobuf::bytes_field(raw_data, data);
}

}  // namespace twinrun::onnx
