#pragma once

#include <map>

#include "twinrun/value.h"

// What each subcommand is given, and what it does. Each returns the exit status.

namespace twinrun::cli {

struct Arguments {
  std::vector<std::string> files;
  Value::Entries settings;                     ///< Of a check: see all_settings().
  std::map<std::string, std::string> reports;  ///< A path for each format. Empty where it was not requested.

  std::string output, inputs_directory;  // record
  std::string dtype, shape;              // diff
  bool equal_nan = false, ignore_dtype = false, by_value = false;
  std::string scheduler;  // suite
  double worker_timeout = 60;
  std::size_t jobs = 1;
  bool restart = false;
  std::string python;  // runtimes
  bool as_json = false;
};

int run_check(const Arguments& arguments);
int run_diff(const Arguments& arguments);
int run_record(const Arguments& arguments);
int run_suite(const Arguments& arguments);
int run_runtimes(const Arguments& arguments);

}  // namespace twinrun::cli
