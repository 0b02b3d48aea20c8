#include "runtime/native_library.h"

#include <sys/mman.h>

#include <array>
#include <climits>

#include "base/attempt.h"
#include "base/descriptor.h"
#include "runtime/process.h"
#include "runtime/worker.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

/// Imports nothing of the package, and ignores the working directory.
constexpr const char* find_package_code = R"py(import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, os
os.write(3, os.fsencode(os.path.dirname(importlib.util.find_spec(sys.argv[1]).origin))))py";

/// Empty if the interpreter cannot import the package.
fs::path query_package_directory(const fs::path& python, const std::string& package) {
  constexpr double timeout = 60;
  const Descriptor answer(memfd_create("twinrun", MFD_CLOEXEC));
  const Descriptor errors(memfd_create("twinrun", MFD_CLOEXEC));
  const Process process({python, "-B", "-c", find_package_code, package},
                        {{answer.get(), 3}, {errors.get(), STDERR_FILENO}});
  process.wait(timeout);
  std::array<char, PATH_MAX> buffer{};
  return std::string(buffer.data(), std::max<ssize_t>(0, pread(answer.get(), buffer.data(), buffer.size(), 0)));
}

/// Empty if the package has no such file.
fs::path find_in_package(const fs::path& package_directory, const NativeLibrary& library) {
  // A relative path would load code from wherever the command happens to run.
  if (package_directory.is_relative()) return {};
  const std::vector<fs::path> files = list_entries(package_directory / library.subdirectory, library.file_prefix);
  return files.empty() ? fs::path() : files.front();
}

std::string find_library(const Environment& environment, const NativeLibrary& library) {
  if (const char* path = std::getenv(library.variable); path != nullptr && *path != '\0') return path;
  for (const fs::path& directory : environment.package_directories) {
    if (const fs::path file = find_in_package(directory / library.package, library); !file.empty()) return file;
  }
  // Only the interpreter knows its .pth files, its user directory, and what a launcher script such as pyenv's starts.
  const fs::path package =
      try_run([&] { return query_package_directory(environment.python, library.package); }).value_or({});
  if (const fs::path file = find_in_package(package, library); !file.empty()) return file;
  if (!environment.is_chosen) return library.file_prefix;
  return environment.python.parent_path().parent_path() / "lib" / library.file_prefix;
}

class LazyService : public Service {
 public:
  explicit LazyService(std::function<ServicePtr()> create) : create_(std::move(create)) {}

  Value call(const std::string& method, const Value& request, double timeout) override {
    if (!service_) service_ = create_();
    return service_->call(method, request, timeout);
  }

  int generation() const override { return service_ ? service_->generation() : 0; }

 private:
  std::function<ServicePtr()> create_;
  ServicePtr service_;
};

}  // namespace

ServicePtr make_runtime_worker(Environment environment, NativeLibrary library, std::vector<std::string> variables) {
  return std::make_shared<LazyService>(
      [environment = std::move(environment), library = std::move(library), variables = std::move(variables)] {
        return make_worker({environment.executable, "worker", library.package, find_library(environment, library)},
                           environment.poll, variables);
      });
}

}  // namespace twinrun
