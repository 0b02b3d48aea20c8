// These need a CUDA device. The host's result is the expected one.

#include <gmock/gmock.h>

#include <thread>

#include "compare/agreement.h"
#include "compare/error_map.h"
#include "compare/layouts.h"
#include "cuda/error.h"
#include "cuda/sample_kernel.h"
#include "engine/measure_property.h"
#include "formats/npy.h"
#include "tensor/digest.h"
#include "tensor/elements.h"
#include "tensor/elementwise.h"

namespace twinrun {
namespace {

constexpr Device gpu{Device::Kind::cuda, 0};

Tensor make_values(DType dtype, const Shape& shape, std::uint64_t seed, Device device = {}, int exponent_range = 6) {
  return map_elements(HashSampleKernel{seed, exponent_range}, dtype, shape, device);
}

void expect_same_bits(const Tensor& on_device, const Tensor& on_host) {
  EXPECT_EQ(on_device.device(), gpu);
  EXPECT_TRUE(identical(on_device.to({}), on_host)) << describe(on_host);
}

class DeviceDtype : public testing::TestWithParam<DType> {};

TEST_P(DeviceDtype, MeasureAgreesWithTheScalarReference) {
  const auto first_seed = static_cast<std::uint64_t>(GetParam()) * 1000;
  for (std::uint64_t k = 0; k < 60; ++k)
    expect_measure_agrees_with_reference(GetParam(), GetParam(), first_seed + k, gpu);
  // More tiles than the grid has blocks.
  expect_measure_agrees_with_reference(GetParam(), GetParam(), first_seed, gpu, Shape{1031, 3001});
}

TEST_P(DeviceDtype, MeasureTakesEveryOtherDtype) {
  for (const DType other : all_dtypes)
    expect_measure_agrees_with_reference(
        GetParam(), other, (static_cast<int>(GetParam()) * 32) + static_cast<int>(other), gpu, Shape{37, 48});
}

TEST_P(DeviceDtype, GeneratedValuesHaveTheHostsBits) {
  for (const int exponent_range : {3, 30, 160})
    expect_same_bits(make_values(GetParam(), {100'003}, 1, gpu, exponent_range),
                     make_values(GetParam(), {100'003}, 1, {}, exponent_range));
}

TEST_P(DeviceDtype, OperationsAgreeWithTheHostInAnyLayout) {
  Random random(static_cast<std::uint64_t>(GetParam()));
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const Tensor host = make_values(GetParam(), make_random_shape(random), seed);
    const Tensor device = copy_to_random_layout(copy_to_random_layout(host, random, gpu), random, gpu);
    expect_same_bits(device.clone(), host);
    expect_same_bits(device.reshaped({host.size()}), host.reshaped({host.size()}));
    expect_same_bits(device.as_real(), host.as_real());
    expect_same_bits(device.cropped(Shape(host.rank(), 1)), host.cropped(Shape(host.rank(), 1)));
    for (const DType dtype : {DType::bfloat16, DType::complex64})
      expect_same_bits(cast(device, dtype), cast(host, dtype));
    EXPECT_TRUE(identical(copy_to_random_layout(device, random, {}), host));
    EXPECT_EQ(to_doubles(device), to_doubles(host));
    EXPECT_EQ(element_at(device.as_real(), host.size() / 2), element_at(host.as_real(), host.size() / 2));
    EXPECT_EQ(sample_of(device.as_real()), sample_of(host.as_real()));
    EXPECT_EQ(digest(device), digest(host));

    EXPECT_TRUE(identical(device, host));
    const Tensor changed = host.clone();
    changed.data()[random.below(static_cast<std::int64_t>(host.byte_size()))] ^= std::byte{0x80};
    EXPECT_FALSE(identical(device, changed));
  }
}

INSTANTIATE_TEST_SUITE_P(, DeviceDtype, testing::ValuesIn(all_dtypes),
                         [](const auto& dtype) { return std::string(name(dtype.param)); });

TEST(Device, MeasureIsExactAtTheEndsOfEachRange) { expect_exact_measure_at_range_ends(gpu); }

TEST(Device, KernelsWithSeveralInputsHaveTheHostsBits) {
  Random random(0);
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const Shape shape = seed == 0 ? Shape{3'000'001} : make_random_shape(random);
    const std::array host{make_values(DType::float32, shape, 1), make_values(DType::bfloat16, shape, 1 << 24),
                          make_values(DType::float16, shape, 2 << 24), make_values(DType::int64, shape, 3 << 24)};
    const auto copy = [&](std::size_t k) { return seed < 2 ? host[k] : copy_to_random_layout(host[k], random, gpu); };
    const DType dtype = seed % 2 == 0 ? DType::float32 : DType::float16;
    expect_same_bits(map_elements(ArithmeticSampleKernel{}, dtype, shape, gpu, copy(0), copy(1), copy(2), copy(3)),
                     map_elements(ArithmeticSampleKernel{}, dtype, shape, {}, host[0], host[1], host[2], host[3]));
    const Totals actual = reduce_elements(TotalsSampleKernel{}, copy(0).to(gpu), copy(1).reshaped({host[1].size()}));
    const Totals expected = reduce_elements(TotalsSampleKernel{}, host[0], host[1]);
    EXPECT_THAT(actual.sums, testing::ElementsAreArray(expected.sums));
    EXPECT_THAT(actual.maxima, testing::ElementsAreArray(expected.maxima));
  }
}

TEST(Device, SummariesAndFilesAgreeWithTheHost) {
  const Tensor actual = make_values(DType::float32, {700, 900}, 1),
               expected = make_values(DType::float32, {700, 900}, 2);
  const Statistics statistics = measure(actual, expected, {});
  expect_same_statistics(measure(actual.to(gpu), expected, {}), statistics);
  const ErrorMap map = error_map(actual.to(gpu), expected.to(gpu), statistics);
  EXPECT_EQ(map.cells, error_map(actual, expected, statistics).cells);
  EXPECT_EQ(map.histogram, error_map(actual, expected, statistics).histogram);
  EXPECT_NEAR(moments_of(actual.to(gpu), expected).cosine(), moments_of(actual, expected).cosine(), 1e-12);
  EXPECT_EQ(write_npy(actual.to(gpu)), write_npy(actual));
}

TEST(Device, EmptyTensorsNeedNoKernel) {
  const Tensor empty = make_values(DType::float32, {3, 0}, 0, gpu);
  expect_same_bits(cast(empty.clone(), DType::int8), Tensor(DType::int8, {3, 0}));
  EXPECT_EQ(reduce_elements(TotalsSampleKernel{}, empty, empty).sums[0], 0);
  EXPECT_EQ(measure(empty, empty, {}).count, 0);
}

TEST(Device, ThreadsGetTheirOwnResults) {
  std::vector<std::jthread> threads;
  for (std::int64_t size = 1000; size < 1004; ++size) {
    threads.emplace_back([size] {
      for (int k = 0; k < 100; ++k) {
        const Tensor values = make_values(DType::float32, {size}, 0, gpu);
        EXPECT_EQ(reduce_elements(TotalsSampleKernel{}, values, values).sums[0], size);
      }
    });
  }
}

TEST(Device, FailedAllocationLeavesTheDeviceUsable) {
  EXPECT_THAT([] { Tensor(DType::uint8, {std::int64_t{1} << 42}, gpu); },
              testing::ThrowsMessage<OutOfDeviceMemory>(testing::HasSubstr("out of memory")));
  EXPECT_THROW(Tensor(DType::uint8, {1}, {Device::Kind::cuda, 1000}), Unavailable);
  expect_same_bits(make_values(DType::float32, {5}, 0, gpu), make_values(DType::float32, {5}, 0));
}

}  // namespace
}  // namespace twinrun
