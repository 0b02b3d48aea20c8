#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/runner.h"

namespace twinrun {

/// A tolerance for all outputs, and others for some by name.
struct Tolerances {
  std::optional<double> all = {};
  std::map<std::string, double> named = {};

  std::optional<double> of(const std::string& output) const { return named.contains(output) ? named.at(output) : all; }
};

struct Range {
  double low, high;
};

/// Limits on a candidate's agreement with the reference over the given samples. One that is passed is a fault.
struct QualityGates {
  std::optional<double> min_cosine = {};
  std::optional<double> min_snr = {};   ///< In decibels.
  std::optional<double> min_top1 = {};  ///< As a share.
  std::optional<double> max_kl = {};    ///< In nats, for each row.

  bool is_set() const { return min_cosine || min_snr || min_top1 || max_kl; }
};

struct CheckOptions {
  std::map<std::string, Shape> shapes = {};  ///< By input name. Such an input keeps this shape in every trial.
  std::map<std::string, Range> ranges = {};  ///< By input name. Generated values stay within it.
  std::optional<int> trials = {};            ///< The most to run. The goals that this cuts are not required.
  std::optional<int> only_trial = {};        ///< Run the example and the trial of this number.
  std::uint64_t seed = 0;
  Tolerances rtol = {}, atol = {};        ///< Given, they replace the measured noise floor.
  std::optional<DType> precision = {};    ///< Judge the candidate as computing in this type.
  bool exact = false;                     ///< Every bit must agree.
  std::vector<std::string> outputs = {};  ///< If any are named, the others are not compared.
  bool varies_dtype = true;               ///< Also try float64, on a candidate that takes floats of any width.
  bool strict = false;                    ///< An edge fails too.
  double timeout = 600;                   ///< Seconds for one call or conversion.
  std::filesystem::path reproducer = {};
  std::function<void(const std::string&)> progress = {};  ///< Told what is about to be done.
  std::optional<double> budget = {};            ///< Seconds for trials. The goals that this cuts stay required.
  std::vector<std::string> allowed_unmet = {};  ///< Names or glob patterns of goals that are not required.
  bool locates_every_fault = false;             ///< Run and locate all trials, however many have failed.
  QualityGates gates = {};
  int weight_bits = 8;               ///< Of the weights, where `precision` is int8.
  bool infers_axes = false;          ///< Find out which axes can vary, and which must stay equal.
  bool tries_large_offsets = false;  ///< Add a trial in which an input has over 2^31 elements.
};

}  // namespace twinrun
