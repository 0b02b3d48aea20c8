#include <map>

#include "backends/python/requests.h"
#include "backends/python/runner.h"
#include "base/text.h"
#include "check/request.h"
#include "twinrun/error.h"

namespace twinrun {

std::vector<RuntimeStatus> runtimes(const Environment& environment) {
  const BackendRegistry registry(environment, nullptr, 0);
  // Each package is asked about once: its version and location, or why it cannot be had.
  std::map<std::string, RuntimeStatus> packages;
  // Importing is the test. Two frameworks in one process can deadlock, so each has a worker of its own.
  constexpr double import_timeout = 300;
  std::map<std::string_view, ServicePtr> hosts;
  const auto package = [&](const std::string& name, std::string_view framework) -> const RuntimeStatus& {
    const auto [entry, is_new] = packages.try_emplace(name);
    RuntimeStatus& status = entry->second;
    try {
      if (is_new && (name == "onnxruntime" || name == "openvino")) {
        const Description& found = registry.get_backend(name == "openvino").description();
        status.version = found.version;
        status.location = found.location;
      } else if (is_new) {
        const ServicePtr host = hosts.try_emplace(framework, python_worker(environment)).first->second;
        const RuntimeVersion found = name == "libtorch"
                                         ? send(*registry.libtorch, AboutRequest{})
                                         : send(*host, PackageRequest{std::string(name)}, import_timeout);
        status.version = found.version;
        status.location = found.location;
      }
    } catch (const ModelError& error) {
      status.why_not = text("{} does not load: {}", name, summarize_error(error.what()));
    } catch (const std::runtime_error& error) {
      status.why_not = error.what();
    }
    return status;
  };

  std::vector<RuntimeStatus> statuses;
  for (const Target& target : all_targets()) {
    if (target.is(Target::hidden)) continue;
    RuntimeStatus& status = statuses.emplace_back(target.name, std::string(target.framework));
    std::vector<std::string> versions;
    for (const std::string& name : split(target.packages, ' ')) {
      const RuntimeStatus& found = package(name, target.framework);
      versions.push_back(text("{} {}", name, found.version));
      status.location = found.location;
      if (status.why_not.empty()) status.why_not = found.why_not;
    }
    if (status.why_not.empty()) status.version = join(versions);
  }
  return statuses;
}

}  // namespace twinrun
