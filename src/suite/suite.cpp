#include "suite/suite.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <mutex>

#include "backends/python/registry.h"
#include "base/text.h"
#include "base/threads.h"
#include "formats/json.h"
#include "report/data.h"
#include "suite/cell.h"
#include "suite/file.h"
#include "suite/requests.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;
using Finish = std::function<void(std::size_t, const std::string&)>;

bool matches(const std::string& filter, const CellPlan& plan) {
  const std::array names{plan.name(), plan.model, plan.target};
  return std::ranges::any_of(
      names, [&](const std::string& name) { return name == filter || fnmatch(filter.c_str(), name.c_str(), 0) == 0; });
}

void select(std::vector<CellPlan>& plans, const std::vector<std::string>& filters) {
  for (const std::string& filter : filters) {
    if (std::ranges::any_of(plans, [&](const CellPlan& plan) { return matches(filter, plan); })) continue;
    const std::span first(plans.data(), std::min<std::size_t>(plans.size(), 12));
    throw UsageError(
        text("no case matches \"{}\". The first are: {}", filter, join(first, ", ", std::mem_fn(&CellPlan::name))));
  }
  std::erase_if(plans, [&](const CellPlan& plan) {
    return !filters.empty() &&
           std::ranges::none_of(filters, [&](const std::string& filter) { return matches(filter, plan); });
  });
}

bool is_instance_of(const Finding& finding, const CellPlan::Known& known) {
  const auto names_op = [&](const Culprit& culprit) { return lower_case(culprit.op) == lower_case(known.op); };
  return known.op.empty() || std::ranges::any_of(finding.culprits, names_op);
}

/// A cell is "known" if each fault has an entry and each entry a finding, and "fixed" if only the former holds.
void apply_known(const std::vector<CellPlan::Known>& entries, Cell& cell) {
  const Report& report = *cell.report;
  const auto is_expected = [&](const Finding& finding) {
    return finding.severity == Finding::Severity::edge ||
           std::ranges::any_of(entries, std::bind_front(is_instance_of, std::cref(finding)));
  };
  if (entries.empty() || report.verdict == Verdict::inconclusive || !std::ranges::all_of(report.findings, is_expected))
    return;
  std::vector<CellPlan::Known> fixed = entries;
  std::erase_if(fixed, [&](const CellPlan::Known& known) {
    return report.verdict == Verdict::differs &&
           std::ranges::any_of(report.findings, [&](const Finding& finding) { return is_instance_of(finding, known); });
  });
  cell.status = fixed.empty() ? Cell::Status::known : Cell::Status::fixed;
  cell.reason = join(fixed.empty() ? entries : fixed, "; ", std::mem_fn(&CellPlan::Known::reason));
}

/// A cell runs in its suite's directory. This makes its commands and paths hold in the user's.
void rebase_findings(Report& report, const fs::path& suite_directory) {
  std::error_code ignored;
  const fs::path relative = fs::proximate(suite_directory, ignored);
  if (relative == ".") return;
  for (Finding& finding : report.findings) {
    finding.replay = text("env -C {} {}", shell_word(relative.string()), finding.replay);
    if (!finding.reproducer.empty()) finding.reproducer = relative / finding.reproducer;
  }
}

Cell cell_of(const CellPlan& plan, const Value& result) {
  Cell cell{.model = plan.model, .target = plan.target, .seconds = json_number(result["seconds"])};
  if (const auto* error = result["error"].get_if<std::string>()) {
    cell.reason = *error;
    return cell;
  }
  Report& report = cell.report.emplace(report_from(result["report"]));
  rebase_findings(report, plan.task["directory"].get<std::string>());
  cell.is_resumed = result["resumed"].get<bool>();
  cell.status = static_cast<Cell::Status>(report.verdict);
  apply_known(plan.known, cell);
  return cell;
}

/// Throws UsageError once the cluster has had no worker for `worker_timeout` seconds.
ClusterReply wait_for_result(Handle& cluster, double worker_timeout) {
  using Clock = std::chrono::steady_clock;
  for (auto last_seen = Clock::now();;) {
    ClusterReply reply = cluster.send(NextResultRequest{1});
    if (reply.result) return reply;
    if (reply.worker_count > 0) {
      last_seen = Clock::now();
    } else if (Clock::now() - last_seen > std::chrono::duration<double>(worker_timeout)) {
      throw UsageError(text("it has had no worker for {:g} s. Start one, or raise --worker-timeout", worker_timeout));
    }
  }
}

/// The cluster schedules, and runs a task again if its worker is lost.
void run_on_cluster(const std::vector<CellPlan>& plans, const Environment& environment, const SuiteOptions& options,
                    const fs::path& progress, const Finish& finish) {
  const std::string& address = options.scheduler;
  const ServicePtr host = python_worker(environment);
  Value::List tasks;
  for (const CellPlan& plan : plans) tasks.push_back(plan.task);
  try {
    Handle cluster(host, [&] { return SubmitRequest{address, tasks, progress}; });
    for (std::size_t k = 0; k < plans.size(); ++k) {
      const ClusterReply next = wait_for_result(cluster, options.worker_timeout);
      finish(next.number, *next.result);
    }
  } catch (const std::runtime_error& error) {
    throw UsageError(text("cannot run on the scheduler at {}: {}", address, summarize_error(error.what())));
  }
}

}  // namespace

Matrix run_suite(const fs::path& file, const Environment& environment, const SuiteOptions& options) {
  std::vector<CellPlan> plans = read_suite(file);
  const std::size_t listed = plans.size();
  select(plans, options.filters);
  const fs::path progress = fs::absolute(file).replace_filename(text(".{}.progress", file.filename().string()));
  std::error_code ignored;
  if (options.restart) fs::remove_all(progress, ignored);
  const bool was_interrupted = fs::exists(progress, ignored);

  Matrix matrix{file, std::vector<Cell>(plans.size())};
  std::mutex mutex;
  std::size_t done = 0;
  const Finish finish = [&](std::size_t k, const std::string& result) {
    matrix.cells[k] = cell_of(plans[k], read_json(own(result)));
    const std::scoped_lock lock(mutex);
    if (options.on_result) options.on_result(matrix.cells[k], ++done, plans.size());
  };
  if (options.scheduler.empty()) {
    for_each_index(plans.size(), options.jobs,
                   [&](std::size_t k) { finish(k, run_cell(environment, plans[k].task, progress)); });
  } else {
    run_on_cluster(plans, environment, options, progress, finish);
  }
  // Running a few cells in between does not cost an interrupted run its progress.
  if (!was_interrupted || plans.size() == listed) fs::remove_all(progress, ignored);
  return matrix;
}

}  // namespace twinrun
