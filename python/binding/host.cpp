#include "host.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/text.h"
#include "twinrun/error.h"
#include "values.h"

namespace twinrun::python {
namespace {

using Clock = std::chrono::steady_clock;

/// Raises an exception in a Python call that has run past its deadline. A live model has no process to end, and a
/// generated input can send its loop on for ever.
class Watchdog {
 public:
  explicit Watchdog(nb::handle exception)
      : exception_(exception), thread_([this](const std::stop_token& stop) { watch(stop); }) {}

  /// The caller holds the interpreter's lock, which is what guards these two against the watching thread.
  void arm(double seconds) {
    caller_ = PyThread_get_thread_ident();
    deadline_ = seconds > 0 ? Deadline(Clock::now()) + std::chrono::duration<double>(seconds) : Deadline::max();
  }
  void disarm() {
    deadline_ = Deadline::max();
    PyThreadState_SetAsyncExc(caller_, nullptr);
  }

 private:
  using Deadline = std::chrono::time_point<Clock, std::chrono::duration<double>>;

  void watch(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock held(mutex);
    std::condition_variable_any pause;
    while (!pause.wait_for(held, stop, std::chrono::milliseconds(250), [&] { return stop.stop_requested(); })) {
      const nb::gil_scoped_acquire lock;
      if (Clock::now() > deadline_) PyThreadState_SetAsyncExc(caller_, exception_.ptr());
    }
  }

  nb::handle exception_;
  unsigned long caller_ = 0;
  Deadline deadline_ = Deadline::max();
  std::jthread thread_;
};

class HostService : public Service {
 public:
  explicit HostService(nb::object host) : host_(std::move(host)), watchdog_(std::in_place, host_.attr("Hung")) {}
  HostService(const HostService&) = delete;
  HostService& operator=(const HostService&) = delete;

  ~HostService() override {
    const nb::gil_scoped_acquire lock;
    {
      const nb::gil_scoped_release unlock;
      watchdog_.reset();
    }
    host_.reset();
  }

  Value call(const std::string& method, const Value& request, double timeout) override {
    const nb::gil_scoped_acquire lock;
    const nb::object arguments = to_object(request);
    nb::object reply;
    watchdog_->arm(timeout);
    try {
      reply = host_.attr("answer")(method.c_str(), arguments);
    } catch (const nb::python_error& error) {
      watchdog_->disarm();
      if (!error.matches(host_.attr("Hung"))) throw;
      throw ModelError(ModelError::Kind::hung, text("no answer within {:.3g} s", timeout));
    }
    watchdog_->disarm();
    return unwrap(to_value(reply));
  }

 private:
  nb::object host_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace

ServicePtr host_service(nb::object host) { return std::make_shared<HostService>(std::move(host)); }

}  // namespace twinrun::python
