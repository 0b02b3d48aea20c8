// The comparison kernel beside memcmp, which is as fast as two tensors can be read.

#include <benchmark/benchmark.h>

#include <cstring>

#include "twinrun/compare.h"

namespace {

using twinrun::DType;
using twinrun::Tensor;

template <class Compare>
void time_on(benchmark::State& state, DType dtype, Compare compare) {
  std::vector<double> values(state.range(0));
  for (std::size_t k = 0; k < values.size(); ++k) values[k] = static_cast<double>(k % 251) / 16;
  const Tensor expected = twinrun::from_doubles(dtype, {std::ssize(values)}, values);
  const Tensor actual = expected.clone();
  while (state.KeepRunning()) benchmark::DoNotOptimize(compare(actual, expected));
  state.SetBytesProcessed(state.iterations() * 2 * static_cast<std::int64_t>(expected.byte_size()));
}

void measure(benchmark::State& state, DType dtype) {
  time_on(state, dtype,
          [](const Tensor& a, const Tensor& b) { return twinrun::measure(a, b, {1e-6, 1e-5}).mismatches; });
}

void bytes(benchmark::State& state) {
  time_on(state, DType::float32,
          [](const Tensor& a, const Tensor& b) { return std::memcmp(a.data(), b.data(), a.byte_size()); });
}

void sizes(benchmark::Benchmark* benchmark) {
  benchmark->Arg(1 << 10)->Arg(1 << 18)->Arg(1 << 25)->UseRealTime()->MinTime(0.1);
}

BENCHMARK(bytes)->Name("memcmp")->Apply(sizes);
BENCHMARK_CAPTURE(measure, float32, DType::float32)->Apply(sizes);
BENCHMARK_CAPTURE(measure, float64, DType::float64)->Apply(sizes);
BENCHMARK_CAPTURE(measure, float16, DType::float16)->Apply(sizes);
BENCHMARK_CAPTURE(measure, bfloat16, DType::bfloat16)->Apply(sizes);
BENCHMARK_CAPTURE(measure, int64, DType::int64)->Apply(sizes);

}  // namespace
