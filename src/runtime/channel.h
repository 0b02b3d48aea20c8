#pragma once

#include <optional>

#include "base/descriptor.h"
#include "twinrun/value.h"

namespace twinrun {

/// One end of a link on which two processes take turns to send a Value. The value goes through shared memory that
/// has no name, so that it cannot outlive them; the socket carries only its place.
class Channel {
 public:
  Channel(Descriptor socket, Descriptor memory) : socket_(std::move(socket)), memory_(std::move(memory)) {}

  /// False if the other end has gone.
  bool send(const Value& message);
  /// Whether receive() would return at once, after waiting this long at most.
  bool ready(int milliseconds) const;
  /// Empty if the other end has gone. With `in_place`, its tensors are views that last until the reply has been sent.
  std::optional<Value> receive(bool in_place = false);

 private:
  void map(std::size_t size);

  Descriptor socket_, memory_;
  std::shared_ptr<std::byte> start_;
  std::size_t mapped_ = 0;
  std::size_t reserved_ = 0;  ///< The bytes that are known to have pages.
  std::size_t lent_ = 0;      ///< The bytes that the last message's views lie in. A reply goes after them.
};

}  // namespace twinrun
