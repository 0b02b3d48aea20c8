// Checks a kernel of your own against a plain version of it.

#include <twinrun/gtest.h>

#include <array>
#include <cmath>

namespace {

class Elementwise : public twinrun::Runner {
 public:
  explicit Elementwise(float (*function)(float)) : function_(function) {}

  const twinrun::Description& description() const override { return description_; }

  twinrun::Outcome run(const twinrun::Call& call) override {
    std::vector<double> values = twinrun::to_doubles(call.inputs[0]);
    for (double& value : values) value = function_(static_cast<float>(value));
    return {twinrun::from_doubles(twinrun::DType::float32, call.inputs[0].shape(), values)};
  }

 private:
  float (*function_)(float);
  twinrun::Description description_{"my kernels", "1.0"};
};

twinrun::Tensor example() {
  return twinrun::from_doubles(twinrun::DType::float32, {4}, std::array{0.5, -1.0, 2.0, 0.25});
}

twinrun::Report against_tanh(float (*kernel)(float)) {
  return twinrun::check(std::make_shared<Elementwise>([](float x) { return std::tanh(x); }),
                        std::make_shared<Elementwise>(kernel), {example()});
}

TEST(Tanh, ByDoublesIsTheSame) {
  EXPECT_THAT(against_tanh([](float x) { return static_cast<float>(std::tanh(double{x})); }), twinrun::IsSame());
  EXPECT_THAT(example(), twinrun::IsCloseTo(example()));
}

TEST(Tanh, ByExponentialsOverflows) {
  EXPECT_THAT(against_tanh([](float x) { return (std::exp(2 * x) - 1) / (std::exp(2 * x) + 1); }), twinrun::Differs());
}

}  // namespace
