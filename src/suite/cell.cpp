#include "suite/cell.h"

#include <chrono>

#include "base/attempt.h"
#include "base/text.h"
#include "check/settings.h"
#include "formats/json.h"
#include "report/data.h"
#include "runtime/worker.h"
#include "suite/requests.h"
#include "tensor/digest.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

class CellService : public Service {
 public:
  explicit CellService(Environment environment) : environment_(std::move(environment)) {}

  Value call(const std::string& /*method*/, const Value& arguments, double /*timeout*/) override {
    const auto [task, progress] = read_as<CellRequest>(arguments);
    fs::current_path(task["directory"].get<std::string>());
    Request request{.reference = {task["reference"].get<std::string>()}, .environment = environment_};
    if (const auto* candidate = task["candidate"].get_if<std::string>()) request.candidate = {*candidate};
    const Value::Entries& settings = task["settings"].get<Value::Map>().entries;
    for (const auto& [key, value] : settings) apply_setting(request, key, value);
    request.options.locates_every_fault = !task["has_known_faults"].is_none();

    fs::path kept;
    Value known;
    request.recall = [&](const std::string& fingerprint) -> std::optional<Report> {
      kept = fs::path(progress) / (digest(Value::List{task, fingerprint}) + ".json");
      known = try_run([&] { return read_json(map_file(kept)); }).value_or({});
      return known.is_none() ? std::nullopt : std::optional(report_from(known));
    };
    Report report = check(request);
    if (!known.is_none()) return Value::map({{"report", known}, {"resumed", true}});
    add_replay_commands(report, request, settings);
    // What could not run may run next time. And a directory that cannot be written costs only the resuming.
    if (report.verdict != Verdict::inconclusive) {
      std::ignore = try_run([&] {
        create_output_directory(kept.parent_path());
        write_file(kept, to_json(report));
        return true;
      });
    }
    return Value::map({{"report", to_value(report)}, {"resumed", false}});
  }

 private:
  Environment environment_;
};

}  // namespace

std::string run_cell(const Environment& environment, const Value& task, const fs::path& progress) {
  const auto start = std::chrono::steady_clock::now();
  Value::Map result;
  try {
    const ServicePtr worker =
        make_worker({environment.executable, "worker", "cell", environment.python}, environment.poll);
    result = send(*worker, CellRequest{task, progress}, json_number(task["timeout"])).get<Value::Map>();
  } catch (const ModelError& error) {
    result.entries = {{"error", text("the check did not finish: {}", error.what())}};
  } catch (const std::runtime_error& error) {
    result.entries = {{"error", error.what()}};
  }
  result.entries.emplace_back("seconds",
                              std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  return write_json(result, false);
}

ServicePtr make_cell_service(Environment environment) { return std::make_shared<CellService>(std::move(environment)); }

}  // namespace twinrun
