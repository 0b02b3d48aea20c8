#include "cuda/compiler.h"

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "cuda/nvrtc.h"

namespace twinrun::cuda {
namespace {

/// The newest architecture that NVRTC supports and a device of `architecture` can run.
int select_architecture(int architecture) {
  int count = 0;
  get_nvrtc().get_architecture_count(&count);
  std::vector<int> supported(count);
  get_nvrtc().get_architectures(supported.data());
  std::erase_if(supported, [&](int candidate) { return candidate > architecture; });
  if (supported.empty()) throw Unavailable(text("the installed NVRTC does not compile for sm_{}", architecture));
  return std::ranges::max(supported);
}

/// From 12.9 on, NVRTC writes to the driver's cache directory unless it is told not to.
bool has_disk_cache() {
  int major = 0, minor = 0;
  get_nvrtc().get_version(&major, &minor);
  return std::pair(major, minor) >= std::pair(12, 9);
}

std::string read_output(Nvrtc::Program program, const auto& get_size, const auto& get_content) {
  std::size_t size = 0;
  get_size(program, &size);
  std::string content(size, '\0');
  get_content(program, content.data());
  return content;
}

std::shared_ptr<void> create_program(const KernelName& kernel) {
  std::vector<const char*> paths, contents;
  for (const auto& [path, content] : get_embedded_headers()) {
    paths.push_back(path.c_str());
    contents.push_back(content.c_str());
  }
  const std::string source = join(kernel.headers, "", [](const char* path) { return text("#include <{}>\n", path); });
  Nvrtc::Program program = nullptr;
  get_nvrtc().create_program(&program, source.c_str(), "twinrun.cu", static_cast<int>(paths.size()), contents.data(),
                             paths.data());
  return {program, [](Nvrtc::Program finished) { get_nvrtc().destroy_program.call(&finished); }};
}

}  // namespace

std::map<std::string, std::string>& get_embedded_headers() {
  static std::map<std::string, std::string> headers{
#include "embedded_headers.inc"
  };
  return headers;
}

CompiledKernel compile_kernel(const KernelName& kernel, int architecture) {
  const Nvrtc& nvrtc = get_nvrtc();
  const int target = select_architecture(architecture);
  const bool is_native = target == architecture;
  const std::string target_option = text("--gpu-architecture={}_{}", is_native ? "sm" : "compute", target);
  std::vector<const char*> options{target_option.c_str(), "--std=c++20", "--fmad=false",
                                   "--device-as-default-execution-space", "--no-source-include"};
  if (has_disk_cache()) options.push_back("--no-cache");

  const std::shared_ptr<void> owner = create_program(kernel);
  Nvrtc::Program program = owner.get();
  nvrtc.add_name_expression(program, kernel.expression.c_str());
  if (nvrtc.compile_program.call(program, static_cast<int>(options.size()), options.data()) != 0) {
    throw std::logic_error(text("NVRTC cannot compile {}:\n{}", kernel.expression,
                                read_output(program, nvrtc.get_log_size, nvrtc.get_log).c_str()));
  }
  const char* symbol = nullptr;
  nvrtc.get_lowered_name(program, kernel.expression.c_str(), &symbol);
  return {is_native ? read_output(program, nvrtc.get_cubin_size, nvrtc.get_cubin)
                    : read_output(program, nvrtc.get_ptx_size, nvrtc.get_ptx),
          symbol};
}

}  // namespace twinrun::cuda
