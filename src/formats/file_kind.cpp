#include "formats/file_kind.h"

#include <simdutf.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/text.h"

namespace twinrun {
namespace {

constexpr auto model_extensions = std::to_array<std::string_view>(
    {".bin", ".ckpt", ".data", ".gguf", ".npy", ".npz", ".onnx", ".onnx_data", ".pb", ".pbtxt", ".pdiparams",
     ".pdmodel", ".pt", ".pt2", ".pth", ".py", ".raw", ".safetensors"});

/// Of OpenVINO's XML, a Paddle program, Polygraphy's JSON, a safetensors index and a Git LFS pointer.
constexpr auto model_markers =
    std::to_array<std::string_view>({"\n<net ", "?><net ", "\"base_code\"", "\"polygraphy_class\"", "\"k05VTVBZ",
                                     "\"weight_map\"", "version https://git-lfs"});

bool is_text(const std::string& head) {
  // The head may end inside a character.
  const std::size_t length = simdutf::trim_partial_utf8(head.data(), head.size());
  const auto is_binary = [](char c) { return c >= 0 && c < '\t'; };
  return simdutf::validate_utf8(head.data(), length) && std::ranges::none_of(head, is_binary);
}

}  // namespace

std::string read_file_head(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return {};
  std::string head(64 << 10, '\0');
  std::ifstream file(path, std::ios::binary);
  head.resize(file.read(head.data(), std::ssize(head)).gcount());
  return head;
}

bool may_hold_model(const std::filesystem::path& path) {
  if (std::ranges::contains(model_extensions, lower_case(path.extension()))) return true;
  const std::string head = read_file_head(path);
  return !is_text(head) || head.starts_with("<net") ||
         std::ranges::any_of(model_markers, [&](std::string_view marker) { return head.contains(marker); });
}

}  // namespace twinrun
