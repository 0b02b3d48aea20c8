#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "base/text.h"
#include "formats/saved.h"
#include "tensor/elements.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

constexpr auto codes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::boolean},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
    {"c8", DType::complex64},
    {"c16", DType::complex128},
});

/// The text after a key of the header's dictionary.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start = colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) throw UsageError(text("its header has no {}", key));
  return header.substr(start);
}

Shape read_shape(std::string_view tuple) {
  Shape shape;
  if (!tuple.starts_with('(') || tuple.find(')') == std::string_view::npos)
    throw UsageError("its header's shape is not a tuple");
  for (std::string size : split(tuple.substr(1, tuple.find(')') - 1), ',')) {
    std::erase(size, ' ');
    if (!size.empty() &&
        std::from_chars(size.data(), size.data() + size.size(), shape.emplace_back()).ec != std::errc()) {
      throw UsageError("its header's shape holds something that is not a size");
    }
  }
  return shape;
}

Tensor byte_swapped(const Tensor& tensor) {
  const Tensor copy = tensor.clone();
  const std::size_t size = item_size(real_part(tensor.dtype()));
  for (std::size_t at = 0; at < copy.byte_size(); at += size) std::reverse(copy.data() + at, copy.data() + at + size);
  return copy;
}

}  // namespace

Tensor read_npy(const Bytes& file) {
  const std::string_view bytes = file.view;
  if (!bytes.starts_with(magic) || bytes.size() < 12) throw UsageError("it does not start as a NumPy file does");
  const std::size_t start = bytes[6] == 1 ? 10 : 12;
  const std::size_t length = start == 10 ? load<std::uint16_t>(&bytes[8]) : load<std::uint32_t>(&bytes[8]);
  if (length > bytes.size() - start) throw UsageError("it ends inside its header, so it is truncated");
  const std::string_view header = bytes.substr(start, length);

  std::string_view type = after_key(header, "descr").substr(1);
  type = type.substr(0, type.find_first_of("'\""));
  const auto* code =
      std::ranges::find(codes, type.substr(std::min<std::size_t>(1, type.size())), &decltype(codes)::value_type::first);
  if (type == "|O") throw UsageError("it holds pickled objects, which are never loaded. Save arrays of numbers");
  if (code == codes.end()) {
    const std::string message = text("its type '{}' is not one of NumPy's number types", printable(type.substr(0, 40)));
    // Strings, dates, long doubles and records.
    if (!after_key(header, "descr").starts_with('[') && type.find_first_of("USVMmfc") != 1) throw UsageError(message);
    throw OpaqueTensor(message, std::string(header.substr(0, header.rfind('}'))),
                       {bytes.substr(start + length), file.owner});
  }

  Shape shape = read_shape(after_key(header, "shape"));
  const bool fortran = after_key(header, "fortran_order").starts_with("True");
  if (fortran) std::ranges::reverse(shape);
  const std::string_view data = bytes.substr(start + length);
  Tensor tensor(code->second, shape, {}, data.data(), file.owner);
  if (data.size() != tensor.byte_size()) {
    throw UsageError(text("its header says {}, which takes {} bytes, but it holds {}", describe(tensor),
                          tensor.byte_size(), data.size()));
  }
  if (type.starts_with('>')) tensor = byte_swapped(tensor);
  std::vector<std::size_t> reversed(shape.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return fortran ? tensor.permuted(reversed) : tensor;
}

bool fits_npy(DType dtype) { return std::ranges::count(codes, dtype, &decltype(codes)::value_type::second) > 0; }

std::string write_npy(const Tensor& tensor) {
  const auto* code = std::ranges::find(codes, tensor.dtype(), &decltype(codes)::value_type::second);
  if (code == codes.end()) throw UsageError(text("NumPy files cannot hold {}", name(tensor.dtype())));
  std::string header = text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code->first,
                            join(tensor.shape()), tensor.rank() == 1 ? "," : "");
  header.append(63 - ((10 + header.size()) % 64), ' ') += '\n';
  std::string file(magic);
  file += {1, 0, static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  return (file + header).append(tensor.to({}).contiguous().bytes());
}

}  // namespace twinrun
