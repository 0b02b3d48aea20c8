// A Static Runtime operator test. Link it with twinrun::libtorch, twinrun::gtest and GTest::gtest_main.

#include <ATen/ops/randn.h>
#include <twinrun/gtest.h>
#include <twinrun/libtorch.h>

TEST(StaticRuntime, Mul) {
  const char* source = R"(
def forward(self, a: Tensor, b: Tensor):
    return (a * b).clone()
)";
  const twinrun::libtorch::Arguments small{at::randn({2, 3}), at::randn({2, 3})};
  const twinrun::libtorch::Arguments large{at::randn({40, 3}), at::randn({40, 3})};
  EXPECT_THAT(twinrun::libtorch::check_static_runtime(
                  source, small, {.other_arguments = large, .expect_growth = true, .check = {.trials = 6}}),
              twinrun::IsSame());
  EXPECT_TRUE(twinrun::libtorch::has_node(source, "aten::mul"));
}
