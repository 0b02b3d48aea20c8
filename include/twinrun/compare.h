#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "twinrun/value.h"

namespace twinrun {

enum class Verdict : std::uint8_t { same, differs, inconclusive };
std::string_view name(Verdict verdict);

/// An element agrees when |actual - expected| <= atol + rtol * |expected|.
struct Tolerance {
  double rtol = 0;
  double atol = 0;
  bool equal_nan = false;
};

/// The defaults of torch.testing.assert_close.
Tolerance default_tolerance(DType dtype);

struct Element {
  std::int64_t position = -1;  ///< Row-major.
  double actual = 0;           ///< The real part, for a complex number.
  double expected = 0;
  double absolute = 0;
  double relative = 0;
};

struct Statistics {
  static constexpr std::size_t kept = 5;

  std::int64_t count = 0;
  std::int64_t mismatches = 0;
  std::int64_t nonfinite_mismatches = 0;  ///< Those with NaN or an infinity on either side.
  std::int64_t actual_nans = 0, expected_nans = 0;
  std::int64_t actual_infinities = 0, expected_infinities = 0;

  // Over all pairs of finite elements, whether or not they agree.
  double max_absolute = 0;
  double squared_error = 0;
  double max_expected = 0;  ///< The largest magnitude. Not measured where both sides are integers.

  std::vector<Element> worst;  ///< The `kept` mismatches of greatest absolute error, NaN first.
  Element worst_relative;      ///< The mismatch of greatest relative error.

  double rms_error() const;
  /// The largest error as a share of the largest expected magnitude.
  double relative_error() const { return max_expected > 0 ? max_absolute / max_expected : 0; }
};

/// Compares two tensors of one shape in one pass. Their dtypes and strides may differ.
Statistics measure(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);

struct CompareOptions {
  std::optional<double> rtol = {}, atol = {};  ///< If only one is given, the other is 0.
  bool equal_nan = false;
  bool check_dtype = true;
  bool exact = false;  ///< Every bit must agree, in place of any tolerance.
};

/// A leaf or branch that was not shown to be the same.
struct Difference {
  enum class Kind : std::uint8_t { value, shape, dtype, structure, type, unproven };
  Kind kind;
  std::string path;
  std::string message;
  Shape shape = {};
  Statistics statistics = {};
};
std::string_view name(Difference::Kind kind);

struct Comparison {
  Verdict verdict = Verdict::same;
  std::vector<Difference> differences;
  Statistics total;  ///< Over all the leaves, without worst elements.

  std::string message() const;
};

/// Compares two trees leaf by leaf, without broadcasting. Throws UsageError on a negative or NaN tolerance.
Comparison compare(const Value& actual, const Value& expected, const CompareOptions& options = {});

}  // namespace twinrun
