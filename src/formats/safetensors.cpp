#include "formats/safetensors.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "formats/json.h"
#include "tensor/elements.h"

namespace twinrun {
namespace {

/// In the order of DType.
constexpr auto codes = std::to_array<std::string_view>(
    {"BOOL",    "I8",          "I16",     "I32", "I64",  "U8",  "U16", "U32", "U64", "F8_E4M3", "F8_E4M3FNUZ",
     "F8_E5M2", "F8_E5M2FNUZ", "F8_E8M0", "F16", "BF16", "F32", "F64", "",    "C64", ""});

/// The format's own limit.
constexpr std::uint64_t longest_header = 100'000'000;

Bytes get_entry_bytes(const std::string& name, const Value& entry, const Bytes& data) {
  const std::vector<std::int64_t> offsets = entry["data_offsets"].items<std::int64_t>();
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[0] > offsets[1] || offsets[1] > std::ssize(data.view)) {
    throw UsageError(
        text("\"{}\" lies outside its {} bytes of data, so it is truncated or damaged", name, data.view.size()));
  }
  return {data.view.substr(offsets[0], offsets[1] - offsets[0]), data.owner};
}

Saved read_entry(const std::string& name, const Value& entry, const Bytes& bytes) {
  const auto& code = entry["dtype"].get<std::string>();
  const Shape shape = entry["shape"].items<std::int64_t>();
  if (const auto* dtype = std::ranges::find(codes, code); dtype != codes.end() && !code.empty())
    return saved(name, typed(bytes.tensor(), static_cast<DType>(dtype - codes.begin()), shape, name));
  return {name, [=]() -> Tensor {
            throw OpaqueTensor(text("\"{}\" is of type {}, whose values cannot be decoded", name, code),
                               text("{}[{}]", code, join(shape)), bytes);
          }};
}

}  // namespace

Safetensors read_safetensors(const Bytes& file) {
  const std::uint64_t length = file.view.size() < 8 ? longest_header : load<std::uint64_t>(file.view.data());
  if (length >= longest_header || length > file.view.size() - 8) {
    throw UsageError("its header's length is past its end or over 100 MB, so it is truncated or of another format");
  }
  const Value header = read_json({file.view.substr(8, length), file.owner});
  const Bytes data{file.view.substr(8 + length), file.owner};

  Safetensors result{{}, header["__metadata__"]};
  std::vector<std::pair<const char*, const char*>> extents;
  for (const auto& [name, entry] : header.get<Value::Map>().entries) {
    if (name == "__metadata__") continue;
    const Bytes bytes = get_entry_bytes(name, entry, data);
    extents.emplace_back(bytes.view.begin(), bytes.view.end());
    result.set.tensors.push_back(read_entry(name, entry, bytes));
  }
  extents.emplace_back(data.view.end(), data.view.end());
  std::ranges::sort(extents);
  const char* reached = data.view.begin();
  for (const auto& [start, end] : extents) {
    if (start != reached)
      throw UsageError(start < reached ? "its tensors overlap" : "it holds bytes that belong to no tensor");
    reached = end;
  }
  std::ranges::sort(result.set.tensors, comes_first, &Saved::name);
  return result;
}

void write_safetensors(const std::filesystem::path& path, std::vector<std::pair<std::string, Tensor>> tensors,
                       const Value& metadata) {
  // The widest first, so that each is aligned.
  std::ranges::stable_sort(tensors, std::greater(), [](const auto& entry) { return item_size(entry.second.dtype()); });
  Value::Entries header{{"__metadata__", metadata}};
  std::vector<std::string_view> parts(2);
  std::size_t offset = 0;
  for (auto& [key, tensor] : tensors) {
    const std::string_view code = codes[static_cast<std::size_t>(tensor.dtype())];
    if (code.empty()) throw UsageError(text("a safetensors file cannot hold {}", name(tensor.dtype())));
    tensor = tensor.to({}).contiguous();
    parts.push_back(tensor.bytes());
    const Value::List offsets{offset, offset + tensor.byte_size()};
    header.emplace_back(
        key, Value::map({{"dtype", code}, {"shape", Value::list(tensor.shape())}, {"data_offsets", offsets}}));
    offset += tensor.byte_size();
  }
  std::string json = write_json(Value::map(std::move(header)), false);
  json.append((8 - (json.size() % 8)) % 8, ' ');
  const std::uint64_t length = json.size();
  if (length >= longest_header) throw UsageError("there are too many tensors for one safetensors file");
  parts[0] = {reinterpret_cast<const char*>(&length), sizeof length};
  parts[1] = json;
  write_file(path, parts);
}

}  // namespace twinrun
