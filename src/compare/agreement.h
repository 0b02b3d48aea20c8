#pragma once

#include "twinrun/report.h"

namespace twinrun {

/// Sums over the pairs of finite elements of two tensors of one size.
struct Moments {
  double count = 0, actual = 0, expected = 0;
  double actual_squares = 0, expected_squares = 0, products = 0, error_squares = 0;

  void add(const Tensor& actual_tensor, const Tensor& expected_tensor);

  /// In decibels.
  double signal_to_noise() const;
  double cosine() const;
  /// The factor on the expected values that comes nearest to the actual ones.
  double gain() const { return expected_squares > 0 ? products / expected_squares : 1; }
};

Moments moments_of(const Tensor& actual, const Tensor& expected);

/// Gathers an output's Agreement over several trials.
class Tally {
 public:
  /// `mask` has an element for each position along the leading axes, and zero marks padding.
  void add(Tensor actual, Tensor expected, const std::optional<Tensor>& mask = {});
  /// The rows whose largest element, or the integers, that were compared.
  double get_prediction_count() const { return rows_; }
  Agreement result(const std::string& output) const;

 private:
  Moments moments_;
  double rows_ = 0, top_1_ = 0, top_k_ = 0, divergence_ = 0;
  int k_ = 0;
};

}  // namespace twinrun
