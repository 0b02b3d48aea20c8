#pragma once

#include <gmock/gmock.h>

#include "twinrun/check.h"

// GoogleTest matchers. Each prints twinrun's report as its explanation, and fails on an inconclusive result.
//
//     EXPECT_THAT(actual, twinrun::IsCloseTo(expected));
//     EXPECT_THAT(twinrun::check(reference, candidate, example), twinrun::IsSame());

namespace twinrun {

class CloseMatcher {
 public:
  using is_gtest_matcher = void;

  CloseMatcher(Value expected, CompareOptions options) : expected_(std::move(expected)), options_(options) {}

  template <class T>
  bool MatchAndExplain(const T& actual, std::ostream* explanation) const {
    const Comparison comparison = compare(AsValue<T>::of(actual), expected_, options_);
    if (explanation != nullptr && comparison.verdict != Verdict::same) *explanation << "\n" << comparison.message();
    return comparison.verdict == Verdict::same;
  }

  void DescribeTo(std::ostream* out) const {
    *out << (options_.exact ? "has the bits of " : "is close to ") << describe(expected_);
  }
  void DescribeNegationTo(std::ostream* out) const { *out << "is not shown to be close to " << describe(expected_); }

 private:
  Value expected_;
  CompareOptions options_;
};

class VerdictMatcher {
 public:
  using is_gtest_matcher = void;

  explicit VerdictMatcher(Verdict verdict) : verdict_(verdict) {}

  bool MatchAndExplain(const Report& report, std::ostream* /*explanation*/) const { return report.verdict == verdict_; }
  void DescribeTo(std::ostream* out) const { *out << "has the verdict " << name(verdict_); }
  void DescribeNegationTo(std::ostream* out) const { *out << "has another verdict than " << name(verdict_); }

 private:
  Verdict verdict_;
};

/// For tensors, and for trees of them. The options reach every leaf.
template <class T>
CloseMatcher IsCloseTo(const T& expected, const CompareOptions& options = {}) {
  return {AsValue<T>::of(expected), options};
}

template <class T>
CloseMatcher HasBitsOf(const T& expected) {
  return IsCloseTo(expected, {.exact = true});
}

inline VerdictMatcher IsSame() { return VerdictMatcher(Verdict::same); }
inline VerdictMatcher Differs() { return VerdictMatcher(Verdict::differs); }

inline void PrintTo(const Report& report, std::ostream* out) { *out << "\n" << to_text(report); }
inline void PrintTo(const Tensor& tensor, std::ostream* out) { *out << describe(tensor); }
inline void PrintTo(const Value& value, std::ostream* out) { *out << describe(value); }

}  // namespace twinrun
