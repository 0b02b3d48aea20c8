#include "runtime/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>

#include "base/files.h"
#include "base/text.h"
#include "tensor/elements.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// The shared memory that stays allocated between messages.
constexpr std::size_t retained = 16 << 20;
constexpr std::size_t alignment = 64;

std::size_t aligned(std::size_t offset) { return (offset + alignment - 1) / alignment * alignment; }

/// Lays a Value out as its variant's index and then its content. With no destination, it only counts the bytes.
struct Writer {
  std::byte* destination;
  std::size_t size = 0;

  void put(const void* source, std::size_t count) {
    if (destination != nullptr && count > 0) std::memcpy(destination + size, source, count);
    size += count;
  }
  void operator()(std::monostate /*nothing*/) {}
  template <class T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void operator()(T number) {
    put(&number, sizeof number);
  }
  void operator()(const std::string& word) {
    (*this)(word.size());
    put(word.data(), word.size());
  }
  void operator()(const Tensor& tensor) {
    (*this)(tensor.dtype());
    (*this)(tensor.shape());
    size = aligned(size);
    if (destination != nullptr) {
      tensor.copy_to(destination + size);
      release_pages(tensor.data(), tensor.byte_size());
    }
    size += tensor.byte_size();
  }
  template <class T>
  void operator()(const std::vector<T>& items) {
    (*this)(items.size());
    for (const T& item : items) (*this)(item);
  }
  void operator()(const std::pair<std::string, Value>& entry) {
    (*this)(entry.first);
    (*this)(entry.second);
  }
  void operator()(const Value::Map& map) {
    (*this)(map.is_tuple);
    (*this)(map.entries);
  }
  void operator()(const Value& value) {
    (*this)(static_cast<std::uint8_t>(value.variant().index()));
    std::visit(*this, value.variant());
  }
};

struct Reader {
  const std::byte* source;
  std::shared_ptr<const void> lender;  ///< Null to copy.

  const std::byte* take(std::size_t count) { return std::exchange(source, source + count); }
  template <class T>
  T number() {
    return load<T>(take(sizeof(T)));
  }
  std::string word() {
    const auto size = number<std::size_t>();
    return {reinterpret_cast<const char*>(take(size)), size};
  }
  template <class Read>
  auto items(Read read) {
    std::vector<decltype(read())> result(number<std::size_t>());
    for (auto& item : result) item = read();
    return result;
  }
  Tensor tensor() {
    const auto dtype = number<DType>();
    Shape shape = items([&] { return number<std::int64_t>(); });
    const auto address = reinterpret_cast<std::uintptr_t>(source);
    take(aligned(address) - address);
    const Tensor view(dtype, std::move(shape), {}, source, lender);
    take(view.byte_size());
    return lender ? view : view.clone();
  }

  Value map() {
    const auto is_tuple = number<bool>();
    return Value::Map{items([&] { return std::pair{word(), value()}; }), is_tuple};
  }
  Value value() {
    switch (number<std::uint8_t>()) {
      case 0:
        return {};
      case 1:
        return number<bool>();
      case 2:
        return number<std::int64_t>();
      case 3:
        return number<double>();
      case 4:
        return word();
      case 5:
        return tensor();
      case 6:
        return items([&] { return value(); });
      default:
        return map();
    }
  }
};

}  // namespace

void Channel::map(std::size_t size) {
  if (size <= mapped_) return;
  size = std::max(size, 4 * retained);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0);
  if (start == MAP_FAILED) throw Unavailable(text("cannot map {} bytes of shared memory: {}", size, last_error()));
  // Views keep an earlier mapping alive.
  start_.reset(static_cast<std::byte*>(start), [size](std::byte* old) { munmap(old, size); });
  mapped_ = size;
}

bool Channel::send(const Value& message) {
  Writer counter{nullptr, aligned(lent_)};
  counter(message);
  // Reserving the pages makes a lack of memory an error here, where it would be SIGBUS in the middle of a write.
  for (int error = EINTR; counter.size > reserved_ && error != 0;) {
    error = posix_fallocate(memory_.get(), 0, static_cast<off_t>(counter.size));
    if (error != 0 && error != EINTR)
      throw Unavailable(
          text("cannot get {} bytes of shared memory: {}", counter.size, std::generic_category().message(error)));
  }
  reserved_ = std::min(std::max(reserved_, counter.size), retained);
  map(counter.size);
  const std::array place{aligned(std::exchange(lent_, 0)), counter.size};
  Writer{start_.get(), place[0]}(message);
  return TEMP_FAILURE_RETRY(::send(socket_.get(), place.data(), sizeof place, MSG_NOSIGNAL)) > 0;
}

bool Channel::ready(int milliseconds) const {
  pollfd wanted{socket_.get(), POLLIN, 0};
  return poll(&wanted, 1, milliseconds) > 0;
}

std::optional<Value> Channel::receive(bool in_place) {
  std::array<std::size_t, 2> place{};
  if (TEMP_FAILURE_RETRY(recv(socket_.get(), place.data(), sizeof place, MSG_WAITALL)) != sizeof place)
    return std::nullopt;
  const auto [begin, end] = place;
  map(end);
  Value message = Reader{start_.get() + begin, in_place ? start_ : nullptr}.value();
  if (in_place) lent_ = end;
  if (!in_place && end > retained) madvise(start_.get() + retained, end - retained, MADV_REMOVE);
  return message;
}

}  // namespace twinrun
