// These need NVRTC and no device.

#include <gmock/gmock.h>

#include "base/text.h"
#include "cuda/compiler.h"
#include "engine/layouts.h"
#include "tensor/iteration.h"

namespace twinrun {
namespace {

/// Makes the tests' own headers available to NVRTC, for every test of this program.
[[maybe_unused]] const bool are_headers_added = [] {
  cuda::get_embedded_headers().insert({
#include "embedded_headers.inc"
  });
  return true;
}();

void expect_machine_code(const cuda::KernelName& kernel, int architecture = 90) {
  EXPECT_THAT(cuda::compile_kernel(kernel, architecture).image, testing::StartsWith("\177ELF")) << kernel.expression;
}

Tensor make_unallocated(DType dtype, std::int64_t stride) { return {dtype, {4096}, {stride}, nullptr, nullptr}; }

TEST(Compile, EveryElementKernel) {
  std::vector<std::string> names;
  for (const auto& [path, content] : cuda::get_embedded_headers()) {
    if (!path.ends_with("_kernel.h")) continue;
    const std::size_t previous_count = names.size();
    for (const std::string& literal : split(content, '"')) {
      if (!literal.starts_with("twinrun::")) continue;
      names.push_back(literal);
      const cuda::KernelName kernel{{"cuda/instantiate.cuh", path.c_str()},
                                    text("twinrun::instantiate_kernel<{}>", literal)};
      EXPECT_TRUE(cuda::compile_kernel(kernel, 90).image.contains("_elements")) << literal;
    }
    if (names.size() == previous_count)
      expect_machine_code(
          {{"tensor/elementwise.cuh", path.c_str()}, "twinrun::gather_elements<twinrun::Operand<0, float, true>>"});
  }
  EXPECT_THAT(names,
              testing::IsSupersetOf({"twinrun::CastKernel", "twinrun::MomentsKernel", "twinrun::HashSampleKernel"}));
}

TEST(Compile, MeasureAndMapForEveryDtype) {
  // Each dtype is on one side of one pair. The layouts alternate between vectors, single elements and single bytes.
  for (std::size_t k = 0; k < all_dtypes.size(); k += 2) {
    const auto make_operand = [&](DType dtype) {
      return make_unallocated(dtype, std::array{item_size(dtype), 32UL, 33UL}[k % 3]);
    };
    const DType first = all_dtypes[k], second = all_dtypes[(k + 1) % all_dtypes.size()];
    expect_machine_code(plan_iteration(std::array{make_operand(first), make_operand(second)}, {}, true)
                            .make_launch({}, {"compare/measure.cuh"}, "measure_elements")
                            .kernel);
    expect_machine_code(
        plan_iteration(std::array{make_operand(real_part(first)), make_operand(real_part(second))})
            .make_launch({}, {"tensor/elementwise.cuh", "tensor/basic_kernel.h"}, "map_elements", "twinrun::CastKernel")
            .kernel);
  }
}

TEST(Compile, CopyForOldAndFutureDevices) {
  const std::array operands{make_unallocated(DType::uint16, 2), make_unallocated(DType::uint16, 7)};
  const auto kernel = plan_iteration(operands).make_launch({}, {"tensor/elementwise.cuh"}, "copy_elements").kernel;
  expect_machine_code(kernel, 75);
  EXPECT_THAT(cuda::compile_kernel(kernel, 990).image, testing::HasSubstr(".entry"));
}

TEST(Compile, InvalidSourceThrowsWithTheLog) {
  EXPECT_THAT([] { cuda::compile_kernel({{"tensor/kernel.h"}, "twinrun::missing_kernel"}, 90); },
              testing::ThrowsMessage<std::logic_error>(testing::HasSubstr("has no member")));
}

}  // namespace
}  // namespace twinrun
