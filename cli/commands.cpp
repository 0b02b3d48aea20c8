#include "commands.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "base/text.h"
#include "check/device.h"
#include "check/settings.h"
#include "formats/json.h"
#include "report/destination.h"
#include "suite/file.h"
#include "suite/suite.h"
#include "terminal.h"

namespace twinrun::cli {
namespace {

namespace fs = std::filesystem;

Request request_of(const Arguments& arguments) {
  Request request{.reference = {arguments.files.at(0)}, .environment = environment_of("")};
  if (arguments.files.size() > 1) request.candidate = {arguments.files[1]};
  for (const auto& [key, value] : arguments.settings) apply_setting(request, key, value);
  request.options.progress = show_progress;
  return request;
}

/// Before the work starts, so that a wrong path neither wastes it nor costs an input.
void require_writable(const Arguments& arguments, std::vector<fs::path> inputs = {}) {
  inputs.append_range(arguments.files);
  std::set<fs::path> destinations;
  for (const auto& [format, path] : arguments.reports) {
    if (path.empty()) continue;
    if (path != "-") prepare_report_path(path, inputs);
    if (path != "-" && find_stream(path)) continue;
    if (!destinations.insert(path == "-" ? fs::path(path) : fs::weakly_canonical(fs::absolute(path))).second)
      throw UsageError(text("only one report can go to {}", path == "-" ? "standard output" : path));
  }
}

template <class Result>
int deliver(const Result& result, Verdict verdict, const Arguments& arguments) {
  show_progress("");
  if (std::ranges::none_of(arguments.reports, [](const auto& entry) { return entry.second == "-"; }))
    write_output("-", to_text(result, use_color()));
  for (const auto& [format, path] : arguments.reports) {
    if (!path.empty()) write_output(path, render(result, format));
  }
  return exit_code(verdict);
}

}  // namespace

int run_check(const Arguments& arguments) {
  const Request request = request_of(arguments);
  require_writable(arguments, request.input_files);
  Report report = check(request);
  add_replay_commands(report, request, arguments.settings);
  return deliver(report, report.verdict, arguments);
}

int run_diff(const Arguments& arguments) {
  const Request request = request_of(arguments);
  require_writable(arguments);
  DiffOptions options{request.options.rtol, request.options.atol, arguments.equal_nan, !arguments.ignore_dtype,
                      arguments.by_value};
  if (!arguments.dtype.empty()) options.dtype = dtype_from(arguments.dtype);
  if (!arguments.shape.empty()) options.shape = shape_from(arguments.shape);
  options.read_checkpoint = checkpoint_reader(request.environment);
  const Report report = diff(arguments.files[0], arguments.files[1], options);
  return deliver(report, report.verdict, arguments);
}

int run_record(const Arguments& arguments) {
  std::string recording = arguments.output;
  if (recording.empty() && !arguments.inputs_directory.empty() && is_recording(arguments.files[0])) {
    recording = arguments.files[0];
  } else {
    if (recording.empty()) throw UsageError("say where the recording goes, as in -o model.recording.safetensors");
    const int trials = record(request_of(arguments), recording);
    show_progress("");
    write_output("-", text("recorded {} of {} in {}\n", counted(trials, "trial"), printable(arguments.files[0]),
                           printable(recording)));
  }
  if (arguments.inputs_directory.empty()) return 0;
  const int trials = write_inputs(recording, arguments.inputs_directory);
  write_output(
      "-", text("wrote the inputs of {} under {}\n", counted(trials, "trial"), printable(arguments.inputs_directory)));
  return 0;
}

int run_suite(const Arguments& arguments) {
  SuiteOptions options{arguments.files, arguments.jobs, arguments.scheduler, arguments.worker_timeout,
                       arguments.restart};
  std::string file = "twinrun.toml";
  const auto named = std::ranges::find_if(options.filters,
                                          [](const std::string& word) { return lower_case(word).ends_with(".toml"); });
  if (named != options.filters.end()) {
    file = *named;
    options.filters.erase(named);
  }
  require_writable(arguments, list_input_files(read_suite(file)));
  options.on_result = [](const Cell& cell, std::size_t done, std::size_t all) {
    std::cerr << text("[{}/{}] {}: {} ({:.1f} s{})\n", done, all, printable(cell.name()), name(cell.status),
                      cell.seconds, cell.is_resumed ? ", resumed" : "");
  };
  const Matrix matrix = run_suite(file, environment_of(""), options);
  return deliver(matrix, matrix.verdict(), arguments);
}

int run_runtimes(const Arguments& arguments) {
  std::string table = text("{:22} {:10} {}\n", "target", "reference", "runs on");
  Value::List entries;
  for (const RuntimeStatus& status : runtimes(environment_of(arguments.python))) {
    const bool available = status.why_not.empty();
    table += text("{:22} {:10} {}\n", status.target, status.framework,
                  printable(available ? status.version : "missing: " + status.why_not));
    entries.push_back(Value::map({{"target", status.target},
                                  {"reference", status.framework},
                                  {"available", available},
                                  {"version", status.version},
                                  {"location", status.location},
                                  {"why_not", status.why_not}}));
  }
  write_output("-", arguments.as_json ? write_json(entries, true) + "\n" : table);
  return 0;
}

}  // namespace twinrun::cli
