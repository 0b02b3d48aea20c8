#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/files.h"
#include "base/random.h"
#include "base/text.h"
#include "check/golden.h"
#include "check/request.h"
#include "check/settings.h"
#include "comparison.h"
#include "cuda/memory.h"
#include "host.h"
#include "report/data.h"
#include "report/destination.h"
#include "report/matrix.h"
#include "runtime/targets.h"
#include "runtime/worker.h"
#include "suite/cell.h"
#include "tensor/digest.h"
#include "twinrun/error.h"
#include "twinrun/version.h"
#include "values.h"

namespace twinrun::python {
namespace {

Environment environment_of(const Value& given) {
  Environment environment{given["executable"].get<std::string>(), given["python"].get<std::string>(), {}};
  for (const std::string& directory : given["path"].items<std::string>())
    environment.package_directories.emplace_back(directory);
  environment.poll = [] {
    const nb::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  return environment;
}

Request request_of(nb::handle arguments, nb::object host, nb::handle progress) {
  const Value given = to_value(arguments);
  const auto source = [](const Value& pair) {
    return Source{pair.items<std::string>()[0], pair.items<std::string>()[1]};
  };
  Request request{.reference = source(given["reference"]),
                  .through = given["through"].get<bool>(),
                  .environment = environment_of(given["environment"])};
  if (!given["candidate"].is_none()) request.candidate = source(given["candidate"]);
  for (const Value& sample : given["samples"].get<Value::List>()) request.samples.push_back(sample.items<Tensor>());
  for (const auto& [key, value] : given["settings"].get<Value::Map>().entries) apply_setting(request, key, value);
  request.host = host_service(std::move(host));
  request.options.progress = [progress](const std::string& words) {
    const nb::gil_scoped_acquire lock;
    progress(to_text(printable(words)));
  };
  return request;
}

Report run_check(nb::handle arguments, nb::object host, nb::handle progress) {
  const cuda::MemoryCacheScope memory_cache;
  const Request request = request_of(arguments, std::move(host), progress);
  const nb::gil_scoped_release unlock;
  Report report = check(request);
  for (Finding& finding : report.findings)
    finding.replay = text("the same call, with seed={}, trial={}", report.seed, finding.trial);
  return report;
}

int run_record(nb::handle arguments, nb::object host, nb::handle progress, nb::handle file) {
  const cuda::MemoryCacheScope memory_cache;
  const Request request = request_of(arguments, std::move(host), progress);
  const std::string path = to_value(file).get<std::string>();
  const nb::gil_scoped_release unlock;
  try {
    return record(request, path);
  } catch (const Unavailable& error) {
    throw UsageError(error.what());
  }
}

Report run_diff(nb::handle arguments, nb::object host) {
  const Value given = to_value(arguments);
  Request request;
  for (const char* key : {"rtol", "atol"}) apply_setting(request, key, given[key]);
  DiffOptions options{request.options.rtol, request.options.atol, given["equal_nan"].get<bool>(),
                      given["check_dtype"].get<bool>(), given["by_value"].get<bool>()};
  if (!given["dtype"].is_none()) options.dtype = dtype_from(given["dtype"].get<std::string>());
  if (!given["shape"].is_none()) options.shape = shape_from(given["shape"]);
  options.read_checkpoint = checkpoint_reader({}, host_service(std::move(host)));
  const nb::gil_scoped_release unlock;
  return diff(given["expected"].get<std::string>(), given["actual"].get<std::string>(), options);
}

void write_report(const Report& report, std::string_view format, nb::handle destination) {
  const std::string path = to_value(destination).get<std::string>();
  std::vector<std::filesystem::path> inputs{report.reference.name};
  for (const TargetResult& target : report.targets) inputs.emplace_back(target.side.name);
  prepare_report_path(path, inputs);
  write_file(path, render(report, format));
}

/// Weights for the elements of an output, whose weighted sum is differentiated. A plain sum would give a softmax or a
/// normalization no gradient at all.
Tensor cotangent(const Shape& shape, std::uint64_t number) {
  Random random(0, number);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = static_cast<double>(random.below(64) - 24) / 32;
  return from_doubles(DType::float32, shape, values);
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);
  module.attr("version") = version();
  // NOLINTNEXTLINE(bugprone-unused-raii, bugprone-throw-keyword-missing): constructing it registers the type
  nb::exception<UsageError>(module, "UsageError", PyExc_ValueError);
  bind_tensor(module);
  bind_comparison(module);

  nb::class_<Report>(module, "Report")
      .def("data", [](const Report& report) { return to_object(twinrun::to_value(report)); })
      .def("render", [](const Report& report, std::string_view format) { return to_text(render(report, format)); })
      .def("write", &write_report)
      .def("calls", [](const Report& report, std::size_t finding) {
        Value::List calls;
        for (const Inputs& inputs : report.findings.at(finding).earlier_calls) calls.push_back(Value::list(inputs));
        calls.push_back(Value::list(report.findings.at(finding).inputs));
        return to_object(calls);
      });
  module.def("check", &run_check);
  module.def("record", &run_record);
  module.def("describe_changed_samples", [](nb::handle arguments, nb::object host) {
    const Request request = request_of(arguments, std::move(host), nb::none());
    const nb::gil_scoped_release unlock;
    return printable(describe_changed_samples(request));
  });
  module.def("prepare_report_path", [](nb::handle path, nb::handle inputs) {
    const std::vector<std::string> names = to_value(inputs).items<std::string>();
    prepare_report_path(to_value(path).get<std::string>(), {names.begin(), names.end()});
  });
  module.def("diff", &run_diff);
  module.def("cotangent", &cotangent);
  module.def("digest", [](nb::handle tree) { return to_text(digest(to_value(tree))); });
  module.def("run_cell", [](nb::handle environment, nb::handle task, nb::handle progress) {
    const Environment here = environment_of(to_value(environment));
    const Value arguments = Value::List{to_value(task), to_value(progress)};
    const std::string result = [&] {
      const nb::gil_scoped_release unlock;
      return run_cell(here, arguments.get<Value::List>()[0], arguments.get<Value::List>()[1].get<std::string>());
    }();
    return to_text(result);
  });
  module.def("is_target", [](std::string_view name) { return target_named(name).has_value(); });
  module.def("get_scratch_directory", [] { return to_text(get_scratch_directory().string()); });
  module.def("serve", [](nb::object host) {
    const ServicePtr service = host_service(std::move(host));
    const nb::gil_scoped_release unlock;
    serve(*service);
  });
}

}  // namespace twinrun::python
