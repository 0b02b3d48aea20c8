#include "twinrun/dtype.h"

#include <array>
#include <cfloat>

namespace twinrun {
namespace {

struct Facts {
  std::string_view name;
  std::size_t size;
  double epsilon, lowest, highest, tiniest;
};

// The 64-bit integers' highest is the largest double that fits them.
constexpr auto table = std::to_array<Facts>({
    {"bool", 1, 0, 0, 1, 1},
    {"int8", 1, 0, -128, 127, 1},
    {"int16", 2, 0, -32768, 32767, 1},
    {"int32", 4, 0, -0x1p31, 0x1p31 - 1, 1},
    {"int64", 8, 0, -0x1p63, 0x1p63 - 1024, 1},
    {"uint8", 1, 0, 0, 255, 1},
    {"uint16", 2, 0, 0, 65535, 1},
    {"uint32", 4, 0, 0, 0x1p32 - 1, 1},
    {"uint64", 8, 0, 0, 0x1p64 - 2048, 1},
    {"float8_e4m3fn", 1, 0x1p-3, -448, 448, 0x1p-9},
    {"float8_e4m3fnuz", 1, 0x1p-3, -240, 240, 0x1p-10},
    {"float8_e5m2", 1, 0x1p-2, -57344, 57344, 0x1p-16},
    {"float8_e5m2fnuz", 1, 0x1p-2, -57344, 57344, 0x1p-17},
    {"float8_e8m0fnu", 1, 1, 0x1p-127, 0x1p127, 0x1p-127},
    {"float16", 2, 0x1p-10, -65504, 65504, 0x1p-24},
    {"bfloat16", 2, 0x1p-7, -0x1.fep127, 0x1.fep127, 0x1p-133},
    {"float32", 4, FLT_EPSILON, -FLT_MAX, FLT_MAX, FLT_TRUE_MIN},
    {"float64", 8, DBL_EPSILON, -DBL_MAX, DBL_MAX, DBL_TRUE_MIN},
    {"complex32", 4, 0x1p-10, -65504, 65504, 0x1p-24},
    {"complex64", 8, FLT_EPSILON, -FLT_MAX, FLT_MAX, FLT_TRUE_MIN},
    {"complex128", 16, DBL_EPSILON, -DBL_MAX, DBL_MAX, DBL_TRUE_MIN},
});

const Facts& facts(DType dtype) { return table[static_cast<std::size_t>(dtype)]; }

}  // namespace

std::string_view name(DType dtype) { return facts(dtype).name; }
std::size_t item_size(DType dtype) { return facts(dtype).size; }
double epsilon(DType dtype) { return facts(dtype).epsilon; }
double lowest(DType dtype) { return facts(dtype).lowest; }
double highest(DType dtype) { return facts(dtype).highest; }
double tiniest(DType dtype) { return facts(dtype).tiniest; }

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t k = 0; k < table.size(); ++k) {
    if (table[k].name == name) return static_cast<DType>(k);
  }
  return std::nullopt;
}

DType real_part(DType dtype) {
  switch (dtype) {
    case DType::complex32:
      return DType::float16;
    case DType::complex64:
      return DType::float32;
    case DType::complex128:
      return DType::float64;
    default:
      return dtype;
  }
}

}  // namespace twinrun
