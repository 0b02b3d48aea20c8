#include "formats/protobuf.h"

#include "twinrun/error.h"

namespace twinrun::protobuf {
namespace {

enum WireType : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

std::string_view take(std::string_view& rest, std::uint64_t size) {
  if (size > rest.size()) throw UsageError("it ends in the middle of a field, so it is truncated or of another format");
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

std::uint64_t take_varint(std::string_view& rest) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(take(rest, 1)[0]);
    value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  throw UsageError("it is not in protobuf format");
}

std::string varint_bytes(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

}  // namespace

void Field::append_to(std::vector<std::int64_t>& integers) const {
  if (is_varint) integers.push_back(integer());
  for (std::string_view rest = bytes; !rest.empty();) integers.push_back(static_cast<std::int64_t>(take_varint(rest)));
}

Fields& Fields::operator++() {
  field_ = {};
  if (rest_.empty()) return *this;
  const std::string_view start = rest_;
  const std::uint64_t tag = take_varint(rest_);
  const std::uint64_t type = tag & 7;
  field_.number = static_cast<std::uint32_t>(tag >> 3);
  field_.is_varint = type == varint;
  if (field_.number == 0 || (type > delimited && type != fixed32)) throw UsageError("it is not in protobuf format");
  if (type == varint) {
    field_.varint = take_varint(rest_);
  } else if (type == delimited) {
    field_.bytes = take(rest_, take_varint(rest_));
  } else {
    field_.bytes = take(rest_, type == fixed64 ? 8 : 4);
  }
  field_.whole = start.substr(0, start.size() - rest_.size());
  return *this;
}

std::string_view payload(std::string_view message, std::uint32_t number) {
  for (const Field& field : Fields(message)) {
    if (field.number == number) return field.bytes;
  }
  return {};
}

std::string integer_field(std::uint32_t number, std::int64_t value) {
  return varint_bytes(number << 3 | varint) + varint_bytes(static_cast<std::uint64_t>(value));
}

std::string bytes_field(std::uint32_t number, std::string_view payload) {
  return (varint_bytes(number << 3 | delimited) + varint_bytes(payload.size())).append(payload);
}

}  // namespace twinrun::protobuf
