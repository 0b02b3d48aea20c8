#include "cuda/nvrtc.h"

#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "cuda/driver.h"

namespace twinrun::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int oldest_major_version = 12;

std::vector<fs::path> list_loaded_libraries() {
  std::vector<fs::path> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
        static_cast<std::vector<fs::path>*>(result)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

/// The directories that can hold NVRTC, best first. The empty path stands for the dynamic linker's own search, which
/// also finds a library that is already loaded.
std::vector<fs::path> list_search_directories(int major_version) {
  std::vector<fs::path> directories{""};
  const auto add_directory = [&](const fs::path& directory) {
    if (!std::ranges::contains(directories, directory)) directories.push_back(directory);
  };
  for (const fs::path& library : list_loaded_libraries()) {
    if (library.filename().string().starts_with("libcudart")) add_directory(library.parent_path());
    for (fs::path parent = library; parent.has_relative_path(); parent = parent.parent_path()) {
      if (parent.filename() != "site-packages" && parent.filename() != "dist-packages") continue;
      add_directory(parent / text("nvidia/cu{}/lib", major_version));
      add_directory(parent / "nvidia/cuda_nvrtc/lib");
    }
  }
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = std::getenv(variable)) add_directory(fs::path(root) / "lib64");
  }
  add_directory("/usr/local/cuda/lib64");
  return directories;
}

/// NVRTC loads its builtins by file name, which fails for a directory outside the linker's path unless they are loaded.
void load_builtins(const Nvrtc& nvrtc) {
  Dl_info location{};
  int major = 0, minor = 0;
  nvrtc.get_version(&major, &minor);
  if (dladdr(reinterpret_cast<void*>(nvrtc.get_version.call), &location) == 0) return;
  const fs::path path = fs::path(location.dli_fname).replace_filename(text("libnvrtc-builtins.so.{}.{}", major, minor));
  dlopen(path.c_str(), RTLD_LAZY);
}

void* open_library() {
  if (const char* path = std::getenv("TWINRUN_NVRTC")) {
    if (void* library = dlopen(path, RTLD_LAZY)) return library;
    throw Unavailable(text("TWINRUN_NVRTC cannot be loaded: {}", dlerror()));
  }
  // A driver runs the code of its own major version and of earlier ones.
  int driver_version = 0;
  get_driver().get_version(&driver_version);
  for (int major = driver_version / 1000; major >= oldest_major_version; --major) {
    for (const fs::path& directory : list_search_directories(major)) {
      if (void* library = dlopen((directory / text("libnvrtc.so.{}", major)).c_str(), RTLD_LAZY)) return library;
    }
  }
  throw Unavailable(
      text("CUDA tensors need NVRTC {} or later, and libnvrtc.so was not found. Install nvidia-cuda-nvrtc for the "
           "driver's CUDA {}, or set TWINRUN_NVRTC to the library's path",
           oldest_major_version, driver_version / 1000));
}

}  // namespace

const Nvrtc& get_nvrtc() {
  static const Nvrtc nvrtc = [] {
    const Nvrtc loaded{open_library()};
    load_builtins(loaded);
    return loaded;
  }();
  return nvrtc;
}

}  // namespace twinrun::cuda
