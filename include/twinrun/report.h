#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "twinrun/compare.h"
#include "twinrun/runner.h"

namespace twinrun {

/// An operator that causes a finding. What is not known is empty.
struct Culprit {
  std::string op;
  std::string node;  ///< The candidate's name for it.
  std::string module;
  std::string source;  ///< "file:line".
};

/// The error at one depth of a model, as shares of the value's magnitude.
struct Level {
  std::string op, node;
  double error = 0, noise = 0;  ///< The step's own error, and what rounding allows.
  bool is_culprit = false;
};

/// A step near a culprit.
struct Neighbor {
  std::string op, node;
  std::vector<int> inputs = {};  ///< The indices of the neighbours that it reads from, which come earlier.
  bool is_culprit = false;
};

/// How a tensor's errors are spread.
struct ErrorMap {
  int lowest_decade = 0;
  std::vector<std::int64_t> histogram = {};  ///< Exact elements, those in each decade of error, and NaN or infinite.
  std::int64_t columns = 0;
  std::vector<double> cells = {};  ///< The largest error in each block, row by row. Columns run along the last axis.
};

/// One cause of a difference, however many trials showed it.
struct Finding {
  enum class Kind : std::uint8_t { value, shape, dtype, structure, mutation, state, error, crash, leak, memory };
  enum class Severity : std::uint8_t { fault, edge };

  struct Output {
    std::string name;
    std::string message;
    Shape shape;
    Statistics statistics;
    double noise;
  };

  Kind kind = Kind::value;
  Severity severity = Severity::fault;
  std::string target;
  std::string message;
  std::string waiver;           ///< For an edge, why the elements that differ are no fault.
  std::vector<Output> outputs;  ///< Every one that fails.

  std::string when;  ///< What about the inputs triggers it.
  Inputs inputs;
  std::vector<Inputs> earlier_calls;
  int trial = 0;
  int trials_showing = 1;
  std::string replay;  ///< A command, or Python, that shows it again.

  std::vector<Culprit> culprits;
  Stage stage = Stage::unknown;
  std::string optimizer_pass;
  std::string why;
  std::string remedy;
  int paired_values = 0, candidate_values = 0;  ///< How much of the candidate's graph was paired with the reference's.

  ErrorMap error_map;  ///< Of the first output.
  std::vector<Level> levels;
  std::vector<Neighbor> neighbours;

  std::string reproducer;       ///< The directory that it was written to.
  std::string reproducer_note;  ///< Its size, and what of the user's it holds; or why there is none.
};

struct NotRun {
  std::string what, why;
};

/// Something that a check has to exercise before agreement shows that two models are the same.
struct CoverageGoal {
  std::string name;
  bool is_required = true;
  bool is_met = false;
  std::string reason = {};  ///< Why it is not met, and the option that would meet it.
  std::string target = {};
};

/// One side of a check.
struct Side {
  std::string name;
  std::string runtime = {}, version = {}, location = {};
};

struct TrialResult {
  int number = 0;
  std::string when;
  Verdict verdict = Verdict::same;  ///< Inconclusive where the candidate declined the inputs.
  double error = 0, noise = 0;
};

/// What users of a low-precision model decide by, for one output on inputs like the example.
struct Agreement {
  std::string output;
  double signal_to_noise = 0;  ///< In decibels.
  double cosine = 0;
  double top_1 = 0, top_k = 0;  ///< The share of the largest 1 and k along the last axis that both sides pick.
  int k = 0;                    ///< Zero where that axis is too short to rank.
  double kl_divergence = 0;     ///< The mean over the rows of that axis, in nats.
};

/// The error that one layer of a low-precision model adds to exact inputs.
struct LayerError {
  Culprit layer;
  double signal_to_noise = 0;  ///< In decibels.
};

struct TargetResult {
  Side side;
  Verdict verdict = Verdict::inconclusive;
  int trials = 0;
  std::string precision = {};
  double error = 0, noise = 0;  ///< Of the output with the greatest ratio of the two, on the example.
  std::vector<std::string> notes = {};
  bool is_available = true;  ///< False if its runtime or device is missing.
  std::vector<TrialResult> trial_results = {};
  std::vector<Agreement> agreement = {};
  std::vector<LayerError> layers = {};  ///< The noisiest first.
  std::string domain = {};              ///< The sizes and values that were tested.
  /// By output, the smallest relative gain error that the example would have shown.
  std::map<std::string, double> sensitivity = {};
};

struct Report {
  Verdict verdict = Verdict::inconclusive;
  Side reference;
  std::vector<std::string> input_names;
  std::uint64_t seed = 0;
  std::vector<TargetResult> targets;
  std::vector<Finding> findings;  ///< Faults first.
  std::vector<NotRun> not_run;
  std::vector<CoverageGoal> coverage;
};

std::string_view name(Finding::Kind kind);
std::string_view name(Finding::Severity severity);
/// Empty for an unknown stage.
std::string_view name(Stage stage);

std::string to_text(const Report& report, bool color = false);
std::string to_json(const Report& report);
std::string to_junit(const Report& report);
std::string to_markdown(const Report& report);
/// One page that needs no other file, and holds no script.
std::string to_html(const Report& report);
/// 0 for same, 1 for differs and 3 for inconclusive.
int exit_code(Verdict verdict);

}  // namespace twinrun
