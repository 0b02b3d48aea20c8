#include <malloc.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "backends/onnxruntime/service.h"
#include "backends/openvino/service.h"
#include "base/text.h"
#include "check/settings.h"
#include "commands.h"
#include "runtime/worker.h"
#include "suite/cell.h"
#include "terminal.h"
#include "twinrun/error.h"
#include "twinrun/version.h"

namespace twinrun::cli {
namespace {

constexpr int usage_status = 2;
constexpr int inconclusive_status = 3;

void add_file(CLI::App& command, Arguments& given, const char* name, const char* help, bool is_required = true) {
  command
      .add_option_function<std::string>(
          name, [&given](const std::string& path) { given.files.push_back(path); }, help)
      ->required(is_required)
      ->type_name("FILE");
}

/// The settings that have one of these traits, or all of them for none.
void add_settings(CLI::App& command, Arguments& given, unsigned traits) {
  for (const Setting& setting : all_settings()) {
    if (traits != 0 && !setting.is(traits)) continue;
    const auto store = [&given, &setting](const auto& value) { given.settings.emplace_back(setting.key, value); };
    if (setting.form.empty()) {
      command.add_flag_callback(setting.option(), [store] { store(true); }, setting.help);
    } else if (setting.is(Setting::repeats)) {
      command
          .add_option_function<std::vector<std::string>>(
              setting.option(), [store](const auto& words) { store(Value::list(words)); }, setting.help)
          ->allow_extra_args(false)
          ->option_text(std::string(setting.form));
    } else {
      command.add_option_function<std::string>(setting.option(), store, setting.help)
          ->type_name(std::string(setting.form));
    }
  }
}

void add_reports(CLI::App& command, Arguments& given) {
  for (const auto& [format, help] : {std::pair{"json", "Write the report as JSON; - is standard output"},
                                     {"junit", "Write it as JUnit XML"},
                                     {"markdown", "Write it as Markdown, for a pull request"},
                                     {"html", "Write it as a page with figures"}}) {
    command.add_option(text("--{}", format), given.reports[format], help)->type_name("FILE");
  }
}

void describe_check(CLI::App& check, Arguments& given) {
  add_file(check, given, "reference", "The trusted model: .py, .onnx, .pt, .pt2, .xml, Paddle's .json, or a recording");
  add_file(check, given, "candidate", "What it was turned into", false);
  add_settings(check, given, 0);
  add_reports(check, given);
  check.footer(R"(Examples:
  twinrun check model.py model.onnx       a file that already exists
  twinrun check model.py --as onnx,trace  convert, then check
  twinrun check old.onnx new.onnx
  twinrun check model.onnx                ONNX Runtime with its optimiser off, against on

A .py file defines model() and example(), and may define DYNAMIC.)");
}

void describe_diff(CLI::App& diff, Arguments& given) {
  add_file(diff, given, "expected", "A .npy, .npz, .safetensors, .pb, .json, .pt or .bin file, or a directory of them");
  add_file(diff, given, "actual", "The same, in any of those formats");
  add_settings(diff, given, Setting::diffs);
  diff.add_flag("--equal-nan", given.equal_nan, "NaN at the same indices agrees");
  diff.add_flag("--ignore-dtype", given.ignore_dtype, "Compare the values of tensors of different dtypes");
  diff.add_flag("--by-value", given.by_value, "Pair tensors by their values where names or layouts differ");
  diff.add_option("--dtype", given.dtype, "The dtype of raw files")->type_name("TYPE");
  diff.add_option("--shape", given.shape, "The shape of raw files; by default, the other side's")->type_name("1x1000");
  add_reports(diff, given);
  diff.footer(R"(Examples:
  twinrun diff expected.npz actual.safetensors
  twinrun diff golden/ device/ --by-value
  twinrun diff logits.npy output.bin --dtype float32)");
}

void describe_record(CLI::App& record, Arguments& given) {
  add_file(record, given, "reference", "The trusted model");
  record.add_option("-o,--output", given.output, "The recording to write, a .safetensors file")->type_name("FILE");
  record.add_option("--write-inputs", given.inputs_directory, "Write each trial's inputs as files, for a device")
      ->type_name("DIR");
  add_settings(record, given, Setting::records);
  record.footer(R"(Examples:
  twinrun record model.py -o golden.safetensors
  twinrun check golden.safetensors model.onnx               needs no PyTorch and no Python
  twinrun record golden.safetensors --write-inputs device/
  twinrun check golden.safetensors device/                  once the outputs are beside the inputs)");
}

void describe_suite(CLI::App& suite, Arguments& given) {
  suite.add_option("file_and_filters", given.files,
                   "A .toml file (default twinrun.toml), then the names of cases, models or targets to run");
  suite.add_option("-j,--jobs", given.jobs, "How many checks to run at once (default 1)")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N");
  suite.add_option("--scheduler", given.scheduler, "Run the checks on this Dask cluster")->type_name("ADDRESS");
  suite.add_option("--worker-timeout", given.worker_timeout, "How long the cluster may have no worker (default 60)")
      ->check(CLI::Range(0.0, 1e9).description(""))
      ->type_name("SECONDS");
  suite.add_flag("--restart", given.restart, "Ignore the results of an interrupted run");
  add_reports(suite, given);
  suite.footer(R"(Examples:
  twinrun suite --jobs 4 --html report.html
  twinrun suite zoo.toml resnet18/onnx
  twinrun suite --scheduler tcp://127.0.0.1:8786)");
}

void describe_runtimes(CLI::App& runtimes, Arguments& given) {
  runtimes.add_flag("--json", given.as_json, "As JSON");
  runtimes.add_option("--python", given.python, "Look in this interpreter's environment")->type_name("PATH");
  runtimes.footer("Example:\n  twinrun runtimes --python venv/bin/python");
}

int run(int count, char** words) {
  CLI::App app("Is the converted model the same? If not, on which input, and at which operator?", "twinrun");
  app.set_version_flag("--version", text("twinrun {}", version()));
  app.require_subcommand(1);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer(
      "Example:\n  twinrun check model.py model.onnx\n\nExit status: 0 same, 1 differs, 2 bad usage or unreadable "
      "input, 3 inconclusive.");

  Arguments given;
  int (*chosen)(const Arguments&) = nullptr;
  const auto add = [&](const char* name, const char* help, auto describe, auto command) {
    describe(*app.add_subcommand(name, help)->callback([&chosen, command] { chosen = command; }), given);
  };
  add("check", "Check that a converted model is the same as its reference", describe_check, run_check);
  add("diff", "Compare two files or directories of saved tensors", describe_diff, run_diff);
  add("record", "Store a model's trials, outputs and noise, to check against elsewhere", describe_record, run_record);
  add("suite", "Check many models against many targets", describe_suite, run_suite);
  add("runtimes", "List each target with its version, or how to get it", describe_runtimes, run_runtimes);
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_status;
  }
  return chosen(given);
}

ServicePtr service_named(std::string_view name, const std::string& argument) {
  if (name == "cell")
    return make_cell_service(Environment::find(std::filesystem::read_symlink("/proc/self/exe"), argument));
  return name == "openvino" ? make_openvino_service(argument) : make_ort_service(argument);
}

int fail(std::string_view message, int status) {
  show_progress("");
  std::cerr << "twinrun: " << printable(message) << '\n';
  return status;
}

}  // namespace
}  // namespace twinrun::cli

int main(int count, char** words) {
  using namespace twinrun;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on files' size is then an error that can be reported.
  // Tensors of a few megabytes come and go all the time, and fresh pages for each cost more than the work on them.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  try {
    if (count == 4 && std::string_view(words[1]) == "worker") serve(*cli::service_named(words[2], words[3]));
    return cli::run(count, words);
  } catch (const UsageError& error) {
    return cli::fail(error.what(), cli::usage_status);
  } catch (const std::bad_alloc&) {
    return cli::fail("out of memory. Try smaller inputs", cli::inconclusive_status);
  } catch (const std::exception& error) {
    return cli::fail(error.what(), cli::inconclusive_status);
  }
}
