#include "cuda/context.h"

namespace twinrun::cuda {
namespace {

constexpr int relaxed_capture_mode = 2;
constexpr unsigned event_without_timing = 2;

struct PrimaryContext {
  explicit PrimaryContext(int device_index) {
    int device_count = 0;
    get_driver().get_device_count(&device_count);
    if (device_index < 0 || device_index >= device_count)
      throw Unavailable(text("cuda:{} does not exist: the device count is {}", device_index, device_count));
    get_driver().retain_primary_context(&handle, device_index);
  }
  Handle handle = nullptr;
};

struct OrderingEvent {
  explicit OrderingEvent(int /*device_index*/) { get_driver().create_event(&handle, event_without_timing); }
  Handle handle = nullptr;
};

}  // namespace

ContextScope::ContextScope(int device_index) : capture_mode_(relaxed_capture_mode) {
  get_driver().push_context(get_device_state<PrimaryContext>(device_index).handle);
  // Garbage collection can free a tensor while a framework captures a CUDA graph, which must not invalidate the
  // capture.
  get_driver().exchange_capture_mode.call(&capture_mode_);
}

ContextScope::~ContextScope() {
  get_driver().exchange_capture_mode.call(&capture_mode_);
  Handle popped = nullptr;
  get_driver().pop_context.call(&popped);
}

void synchronize_stream(int device_index) {
  const ContextScope scope(device_index);
  get_driver().synchronize_stream(nullptr);
}

void synchronize_device(int device_index) {
  const ContextScope scope(device_index);
  get_driver().synchronize_context();
}

void make_stream_wait(int device_index, Handle consumer_stream) {
  const ContextScope scope(device_index);
  // Threads can share the event: recording it again only moves it later on the same stream.
  Handle event = get_device_state<OrderingEvent>(device_index).handle;
  get_driver().record_event(event, nullptr);
  get_driver().wait_for_event(consumer_stream, event, 0);
}

}  // namespace twinrun::cuda
