#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The protobuf wire format, read in place. Generated classes would copy every weight, and could not share a process
// with the protobuf inside `import onnx`.
namespace twinrun::protobuf {

struct Field {
  std::uint32_t number = 0;
  bool is_varint = false;
  std::uint64_t varint = 0;
  std::string_view bytes;  ///< The payload of any other field.
  std::string_view whole;  ///< With its tag, ready to copy into another message.

  std::int64_t integer() const { return static_cast<std::int64_t>(varint); }
  std::string string() const { return std::string(bytes); }
  /// Appends the value of a repeated integer field, packed or not.
  void append_to(std::vector<std::int64_t>& integers) const;
};

/// The fields of one message, for a range-based loop. Throws UsageError where the bytes are not a message.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) { ++*this; }
  Fields begin() const { return *this; }
  static std::nullptr_t end() { return nullptr; }
  bool operator==(std::nullptr_t) const { return field_.number == 0; }
  const Field& operator*() const { return field_; }
  Fields& operator++();

 private:
  std::string_view rest_;
  Field field_;
};

/// The payload of a message's field, or nothing if it is absent.
std::string_view payload(std::string_view message, std::uint32_t number);
/// The key and value of a message that pairs two strings.
inline std::pair<std::string, std::string> string_entry(std::string_view message) {
  return {std::string(payload(message, 1)), std::string(payload(message, 2))};
}

std::string integer_field(std::uint32_t number, std::int64_t value);
std::string bytes_field(std::uint32_t number, std::string_view payload);

}  // namespace twinrun::protobuf
