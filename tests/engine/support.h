#pragma once

#include <rapidcheck.h>

#include <cstdlib>
#include <filesystem>

#include "base/random.h"
#include "twinrun/gtest.h"

namespace twinrun {

inline Tensor tensor_of(const std::vector<double>& values, DType dtype = DType::float32) {
  return from_doubles(dtype, {std::ssize(values)}, values);
}

inline Tensor random_tensor(const Shape& shape, std::uint64_t seed = 0, DType dtype = DType::float32) {
  Random random(seed);
  std::vector<double> values(element_count(shape) * (is_complex(dtype) ? 2 : 1));
  for (double& value : values) value = random.normal() * (is_exact(dtype) ? 20 : 1);
  return from_doubles(dtype, shape, values);
}

/// Checks a property on the same generated cases in every run.
template <class Property>
void expect_property(Property property) {
  setenv("RC_PARAMS", "seed=1 max_success=150", 0);
  EXPECT_TRUE(rc::check(property));
}

class ScratchDirectory {
 public:
  ScratchDirectory() {
    std::string name = std::filesystem::temp_directory_path() / "twinrun-test-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() {
    std::error_code ignored;
    remove_all(path_, ignored);
  }

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// A model of one input that applies a function to each element.
class MapRunner : public Runner {
 public:
  explicit MapRunner(std::function<double(double)> function) : function_(std::move(function)) {}

  const Description& description() const override { return description_; }

  Outcome run(const Call& call) override {
    std::vector<double> values = to_doubles(call.inputs[0]);
    for (double& value : values) value = function_(value);
    return {from_doubles(DType::float32, call.inputs[0].shape(), values)};
  }

 private:
  std::function<double(double)> function_;
  Description description_{"test", "1"};
};

inline RunnerPtr mapping(std::function<double(double)> function) {
  return std::make_shared<MapRunner>(std::move(function));
}

}  // namespace twinrun
