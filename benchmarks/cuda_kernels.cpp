// Prints the memory bandwidth of the engine's element kernels on the first CUDA device, as rows of a table.

#include <algorithm>
#include <chrono>
#include <functional>
#include <print>

#include "compare/agreement.h"
#include "cuda/context.h"
#include "cuda/memory.h"
#include "twinrun/tensor.h"

namespace twinrun {
namespace {

double time_call(const std::function<void()>& call, int repeat_count) {
  cuda::synchronize_stream(0);
  const auto start = std::chrono::steady_clock::now();
  for (int k = 0; k < repeat_count; ++k) call();
  cuda::synchronize_stream(0);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeat_count;
}

void print_row(std::string_view job, std::size_t byte_count, const std::function<void()>& call) {
  const double first_seconds = time_call(call, 1);
  const double seconds = std::min(time_call(call, 20), time_call(call, 20));
  std::println("| {} | {:.0f} µs | {:.0f} GB/s | {:.0f} ms |", job, seconds * 1e6,
               static_cast<double>(byte_count) / seconds / 1e9, first_seconds * 1e3);
}

void run_benchmarks() {
  constexpr std::int64_t size = 8192;
  const cuda::MemoryCacheScope memory_cache;
  std::vector<double> row(size);
  for (std::int64_t k = 0; k < size; ++k) row[k] = static_cast<double>(k * 7919 % 1000) / 500 - 1;
  const Tensor x =
      from_doubles(DType::bfloat16, {size}, row).to({Device::Kind::cuda}).as_strided({size, size}, {0, 2}).clone();
  const Tensor y = x.clone(), wide = cast(x, DType::float32);
  const std::size_t bytes = x.byte_size();
  std::println("| 8192 x 8192 | time | read and written | first call |\n|---|---|---|---|");
  print_row("copy bfloat16", 2 * bytes, [&] { x.clone(); });
  print_row("copy transposed bfloat16", 2 * bytes, [&] { x.permuted(std::array{1UL, 0UL}).clone(); });
  print_row("map bfloat16 to float16", 2 * bytes, [&] { cast(x, DType::float16); });
  print_row("map float32 to bfloat16", 3 * bytes, [&] { cast(wide, DType::bfloat16); });
  print_row("reduce two bfloat16 to seven float64 sums", 2 * bytes, [&] { moments_of(x, y); });
  print_row("reduce two bfloat16 to one flag", 2 * bytes, [&] { identical(x, y); });
}

}  // namespace
}  // namespace twinrun

int main() { twinrun::run_benchmarks(); }
