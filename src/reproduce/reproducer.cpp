#include "reproduce/reproducer.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cmath>

#include "base/descriptor.h"
#include "base/files.h"
#include "base/text.h"
#include "formats/npy.h"
#include "reproduce/disclosure.h"
#include "runtime/process.h"
#include "twinrun/error.h"
#include "twinrun/version.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;
using Kind = Finding::Kind;

// Nothing of the user's is written into the script: it refers to files and outputs by number.
constexpr std::string_view script_pattern =
    R"("""Exits with 1 while the fault in report.md is there, with 0 once it is gone, and with 2 if it cannot run."""

import os
import sys
import traceback
from pathlib import Path

sys.excepthook = lambda *error: (traceback.print_exception(*error), os._exit(2))
HERE = Path(__file__).resolve().parent
SEED = {4}
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
{0}

for call in range({1}):
    inputs = [np.load(HERE / f"input_{{call}}_{{k}}.npy") for k in range({2})]
    try:
        results = run(inputs)
    except Exception as error:
        print(f"FAULT: it raises {{type(error).__name__}}: {{error}}")
        sys.exit(1)
{3}
print("The fault is gone.")
)";

constexpr std::string_view comparison_pattern = R"(
actual, expected = np.asarray(results[{}]), np.load(HERE / "expected.npy")
if actual.shape != expected.shape{}:
    sys.exit(f"FAULT: got {{actual.dtype}}{{list(actual.shape)}}, expected {{expected.dtype}}{{list(expected.shape)}}")
wrong = ~np.isclose(actual, expected, rtol=0, atol={:.3g}, equal_nan=True) if expected.dtype.kind in "fc" else actual != expected
if wrong.any():
    sys.exit(f"FAULT: {{wrong.sum()}} of {{wrong.size}} elements differ\ngot      {{actual[wrong][:8]}}\nexpected {{expected[wrong][:8]}}"))";

constexpr std::string_view kernel_test_pattern =
    R"("""Fails while the fault in report.md is there. Run it with pytest."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
{0}

def load(index, dtype, strides, offset):
    values = torch.from_numpy(np.load(HERE / f"input_{{index}}.npy")).to(DEVICE, dtype)
    span = offset + values.numel() + sum(size * stride for size, stride in zip(values.shape, strides))
    tensor = values.new_zeros(span).as_strided(values.shape, strides, offset)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    tensor[distinct] = values[distinct]
    return tensor


def test_kernel():
    torch.use_deterministic_algorithms(True, warn_only=True)  # Fills torch.empty with NaN.
    inputs = [{1}]
    with torch.no_grad():
        results = torch.utils._pytree.tree_leaves(candidate(*inputs)) + inputs
    expected = torch.from_numpy(np.load(HERE / "expected.npy")).double()
    torch.testing.assert_close(results[{2}].cpu().double(), expected, rtol=0, atol={3:.3g}, equal_nan=True)


if __name__ == "__main__":
    try:
        test_kernel()
    except AssertionError as error:
        raise SystemExit(str(error)) from None
    except Exception:
        raise SystemExit(2) from None
)";

constexpr std::string_view kernel_contents = "the source file of your candidate, and inputs that may be cut from yours";

constexpr std::string_view whole_model_contents =
    "your whole model, with all its weights, and inputs that may be yours: no smaller piece fails in the same way";

/// What the script needs to know of a failure.
struct Exhibit {
  ExecutablePtr candidate;
  std::vector<Inputs> calls;
  Mismatch mismatch;
  Value expected;
  int result_index;  ///< Of the wrong result among the arrays that the script gets, counted from the end if negative.
  const Shrunk* shrunk;  ///< Null for the whole model.
  std::uint64_t seed = 0;
  bool is_kernel = false;

  const char* get_script_name() const { return is_kernel ? "test_kernel.py" : "reproduce.py"; }
};

std::string bug_report(const Exhibit& exhibit, const std::string& contents, const Finding& finding,
                       const Description& reference) {
  const Description& candidate = exhibit.candidate->description();
  const auto op = [](const Culprit& culprit) { return culprit.op; };
  utsname system{};
  uname(&system);
  std::string report = text("# Wrong result{} in {} {}\n\n{}\n\n",
                            finding.culprits.empty() ? "" : " from " + code_span(join(finding.culprits, ", ", op)),
                            candidate.runtime, candidate.version, code_span(exhibit.mismatch.message));
  if (!finding.why.empty()) report += text("- Cause: {}\n", code_span(finding.why));
  if (finding.stage != Stage::unknown) report += text("- Stage: {}\n", name(finding.stage));
  if (!finding.remedy.empty()) report += text("- Avoided by: {}\n", code_span(finding.remedy));
  report += text("- Inputs: {}\n",
                 join(exhibit.calls.back(), ", ", [](const Tensor& input) { return code_span(describe(input)); }));
  return report + text(
                      "\n## To reproduce\n\n    {}\n\nIt exits with 1 while the fault is there. This "
                      "directory holds {}.\n\n"
                      "## Versions\n\n- Candidate: {} {}\n- Reference: {} {}\n- System: {} {}\n- twinrun {}\n",
                      exhibit.is_kernel ? "pytest test_kernel.py" : "python reproduce.py", contents, candidate.runtime,
                      candidate.version, reference.runtime, reference.version, static_cast<const char*>(system.sysname),
                      static_cast<const char*>(system.machine), version());
}

/// Well above rounding, so that a fixed runtime passes, and well below the error.
double choose_tolerance(const Mismatch& mismatch, const Tensor& expected) {
  const double error = mismatch.statistics.nonfinite_mismatches > 0 ? HUGE_VAL : mismatch.statistics.max_absolute;
  const double noise = mismatch.noise > 0 ? mismatch.noise : ErrorBound(expected, {}).noise();
  return mismatch.kind == Kind::value ? std::min(error / 2, 64 * noise) : 64 * noise;
}

std::map<std::string, std::string> list_kernel_files(const Exhibit& exhibit, const SavedModel& saved) {
  const auto widen = [](const Tensor& tensor) {
    return is_low_precision(tensor.dtype()) ? cast(tensor, DType::float32) : tensor;
  };
  std::map<std::string, std::string> files = saved.files;
  std::vector<std::string> loads;
  for (const Tensor& input : exhibit.calls.back()) {
    files[text("input_{}.npy", loads.size())] = write_npy(widen(input));
    const auto size = static_cast<std::int64_t>(item_size(input.dtype()));
    const auto offset = input.is_contiguous()
                            ? 0
                            : static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(input.data()) % 16) / size;
    loads.push_back(text("load({}, torch.{}, [{}], {})", loads.size(), name(input.dtype()),
                         join(input.strides(), ", ", [&](std::int64_t stride) { return text("{}", stride / size); }),
                         offset));
  }
  const std::optional<Tensor> expected = as_tensor(exhibit.expected);
  if (!expected || exhibit.calls.size() > 1) return {};
  files["expected.npy"] = write_npy(widen(*expected));
  // The loader's own `run` takes arrays, which have neither every dtype nor strides on a device.
  files[exhibit.get_script_name()] =
      text(kernel_test_pattern, saved.loader.substr(0, saved.loader.find("\n\ndef run(")), join(loads),
           exhibit.result_index, choose_tolerance(exhibit.mismatch, *expected));
  return files;
}

std::map<std::string, std::string> files_of(const Exhibit& exhibit, const SavedModel& saved) {
  if (exhibit.is_kernel) return list_kernel_files(exhibit, saved);
  std::map<std::string, std::string> files = saved.files;
  for (std::size_t call = 0; call < exhibit.calls.size(); ++call) {
    for (std::size_t k = 0; k < exhibit.calls[call].size(); ++k)
      files[text("input_{}_{}.npy", call, k)] = write_npy(exhibit.calls[call][k]);
  }
  std::string comparison;
  const Mismatch& mismatch = exhibit.mismatch;
  if (const Value value = scalar_to_tensor(exhibit.expected); const auto* expected = value.get_if<Tensor>()) {
    files["expected.npy"] = write_npy(*expected);
    comparison = text(comparison_pattern, exhibit.result_index,
                      mismatch.kind == Kind::dtype ? " or actual.dtype != expected.dtype" : "",
                      choose_tolerance(mismatch, *expected));
  }
  files["reproduce.py"] = text(script_pattern, saved.loader, exhibit.calls.size(), exhibit.calls.back().size(),
                               comparison, framework_seed(exhibit.seed));
  return files;
}

bool script_fails(const SavedModel& saved, const fs::path& path, Kind kind, double timeout) {
  const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
  Process script({saved.python, "-B", fs::absolute(path)},
                 {{nowhere.get(), STDOUT_FILENO}, {nowhere.get(), STDERR_FILENO}});
  const bool ended = script.wait(timeout);
  script.stop();
  return kind == Kind::crash ? script.status() > 128 : ended && script.status() == 1;
}

/// A directory that holds nothing of the user's.
fs::path claim_directory(const fs::path& output_directory) {
  create_output_directory(output_directory);
  std::error_code error;
  // Making the first file is the claim, so that two checks at once cannot both have the directory.
  const auto claims = [&] {
    return Descriptor(open((output_directory / "report.md").c_str(), O_CREAT | O_EXCL | O_CLOEXEC, 0666)).get() >= 0;
  };
  if (fs::is_empty(output_directory, error) && claims()) return output_directory;
  for (int number = 2; !error; ++number) {
    const fs::path directory = output_directory / text("finding-{}", number);
    if (!fs::exists(fs::symlink_status(directory)) && fs::create_directory(directory, error)) return directory;
  }
  throw UsageError(text("cannot write in {}: {}", output_directory.string(), error.message()));
}

bool write_exhibit(const Reproduction& job, const Exhibit& exhibit, Finding& finding) {
  const std::optional<SavedModel> saved =
      call_capability(*exhibit.candidate, &ReproducerWriter::save_model).value_or({});
  auto files =
      saved ? try_run([&] { return files_of(exhibit, *saved); }).value_or({}) : std::map<std::string, std::string>{};
  if (files.empty()) return false;
  const std::string contents = exhibit.shrunk != nullptr
                                   ? describe_contents(*exhibit.shrunk, files)
                                   : std::string(exhibit.is_kernel ? kernel_contents : whole_model_contents);
  files["report.md"] = bug_report(exhibit, contents, finding, job.reference);
  const fs::path directory = claim_directory(job.directory);
  const auto remove_files = [&] {
    std::error_code ignored;
    for (const auto& file : files) fs::remove(directory / file.first, ignored);
    if (directory != job.directory) fs::remove(directory, ignored);
  };
  std::size_t size = 0;
  try {
    for (const auto& [name, content] : files) {
      write_file(directory / name, content);
      size += content.size();
    }
  } catch (const UsageError& error) {
    remove_files();
    finding.reproducer_note = text("none was written: {}", error.what());
    return true;
  }
  if (!try_run([&] {
         return script_fails(*saved, directory / exhibit.get_script_name(), exhibit.mismatch.kind, job.timeout);
       }).value_or(false)) {
    remove_files();
    return false;
  }
  finding.reproducer = directory;
  finding.reproducer_note = text("{:.1f} kB: {}", static_cast<double>(size) / 1000, contents);
  return true;
}

/// The script gets the output arrays and then the inputs, without the leaves that are not numbers.
int get_array_index(const std::vector<Leaf>& results, int result, std::size_t inputs) {
  if (result < 0) return 0;
  if (result >= std::ssize(results) - static_cast<std::ptrdiff_t>(inputs))
    return result - static_cast<int>(results.size());
  return static_cast<int>(std::count_if(results.begin(), results.begin() + result, [](const Leaf& leaf) {
    return scalar_to_tensor(leaf.value).get_if<Tensor>() != nullptr;
  }));
}

Exhibit small_exhibit(const Shrunk& shrunk) {
  const Mismatch& mismatch = shrunk.result.mismatch;
  const int result = mismatch.expected_result;
  std::vector<Inputs> calls = shrunk.small.earlier_calls();
  calls.push_back(shrunk.small.inputs);
  return {shrunk.result.candidate,
          calls,
          mismatch,
          result < 0 ? Value() : shrunk.result.expected[result].value,
          get_array_index(shrunk.result.expected, mismatch.actual_result, shrunk.small.inputs.size()),
          &shrunk};
}

Exhibit whole_exhibit(const Failure& failure) {
  const Trial& trial = failure.baseline.trial();
  const Mismatch& mismatch = failure.comparison.mismatches.front();
  std::vector<Inputs> calls = trial.history;
  calls.push_back(trial.inputs);
  return {failure.candidate,
          calls,
          mismatch,
          mismatch.expected_result < 0 ? Value() : failure.baseline.results()[mismatch.expected_result].value,
          get_array_index(failure.comparison.results, mismatch.actual_result, trial.inputs.size()),
          nullptr,
          trial.seed};
}

}  // namespace

bool write_smallest_case(const Reproduction& job, const Cause& cause, Finding& finding) {
  return std::ranges::any_of(cause.cases, [&](const Case& small) {
    std::optional<CaseResult> result = run_case(small, job.timeout);
    const auto raises = [](Kind kind) { return kind == Kind::error || kind == Kind::crash; };
    if (!result || raises(result->mismatch.kind) != raises(finding.kind)) return false;
    return write_exhibit(job, small_exhibit(shrink(small, std::move(*result), job.timeout, job.seed)), finding);
  });
}

bool write_kernel_test(const Reproduction& job, const Failure& failure, Finding& finding) {
  Exhibit exhibit = whole_exhibit(failure);
  exhibit.is_kernel = true;
  return write_exhibit(job, exhibit, finding);
}

bool write_whole_model(const Reproduction& job, const Failure& failure, Finding& finding) {
  return write_exhibit(job, whole_exhibit(failure), finding);
}

}  // namespace twinrun
