#include "runtime/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "base/text.h"
#include "runtime/channel.h"
#include "runtime/process.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr int socket_number = 3;
constexpr int memory_number = 4;

class Worker : public Service {
 public:
  Worker(std::vector<std::string> command, std::function<void()> poll, std::vector<std::string> variables)
      : command_(std::move(command)), variables_(std::move(variables)), poll_(std::move(poll)) {
    // Loading ONNX Runtime otherwise writes a device id and a telemetry database, before any API call can opt out.
    variables_.emplace_back("ORT_DISABLE_TELEMETRY=1");
  }

  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() override {
    process_.reset();
    std::error_code ignored;
    for (const std::string& directory : scratch_directories_) std::filesystem::remove_all(directory, ignored);
  }

  int generation() const override { return generation_; }

  Value call(const std::string& method, const Value& request, double timeout) override {
    Value reply;
    try {
      if (!process_) start();
      channel_->send(Value::List{method, request});
      reply = await(timeout);
    } catch (...) {
      process_.reset();
      ++generation_;
      throw;
    }
    return unwrap(reply);
  }

 private:
  void start() {
    std::array<int, 2> ends{-1, -1};
    Descriptor memory(memfd_create("twinrun", MFD_CLOEXEC));
    if (memory.get() < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw Unavailable("cannot make a link to a worker process: " + last_error());
    }
    {
      Descriptor ours(ends[0]);
      const Descriptor theirs(ends[1]);
      process_ = std::make_unique<Process>(
          command_, std::vector<std::pair<int, int>>{{theirs.get(), socket_number}, {memory.get(), memory_number}},
          variables_);
      channel_ = std::make_unique<Channel>(std::move(ours), std::move(memory));
    }
    try {
      scratch_directories_.push_back(await(0).get<std::string>());
    } catch (const ModelError& error) {
      throw Unavailable(
          text("{} could not start twinrun's worker: {}. Install twinrun there, with `pip install twinrun`",
               command_[0], error.what()));
    }
  }

  Value await(double timeout) {
    const auto begun = std::chrono::steady_clock::now();
    while (!channel_->ready(50) && !process_->has_ended()) {
      if (poll_) poll_();
      if (timeout > 0 && std::chrono::steady_clock::now() - begun > std::chrono::duration<double>(timeout)) {
        throw ModelError(ModelError::Kind::hung, text("no answer within {:.3g} s", timeout));
      }
    }
    if (auto reply = channel_->ready(0) ? channel_->receive() : std::nullopt) return std::move(*reply);
    // The socket closes a moment before the process can be waited for.
    process_->wait(1);
    throw ModelError(ModelError::Kind::crashed, "its process " + process_->stop());
  }

  std::vector<std::string> command_, variables_;
  std::function<void()> poll_;
  std::unique_ptr<Channel> channel_;
  std::unique_ptr<Process> process_;
  std::vector<std::string> scratch_directories_;  ///< A crashed worker's stays, as other workers may read its files.
  int generation_ = 0;
};

Value answer(Service& service, const Value::List& message) {
  try {
    return Value::map({{"result", service.call(message[0].get<std::string>(), message[1], 0)}});
  } catch (const UsageError& error) {
    return Value::map({{"usage", error.what()}});
  } catch (const Unavailable& error) {
    return Value::map({{"unavailable", error.what()}});
  } catch (const ModelError& error) {
    if (error.kind == ModelError::Kind::out_of_memory) return Value::map({{"out_of_memory", error.what()}});
    return Value::map({{error.kind == ModelError::Kind::refused ? "refused" : "raised", error.what()}});
  } catch (const std::exception& error) {
    return Value::map({{"raised", error.what()}});
  }
}

[[noreturn]] void end_group() {
  std::error_code ignored;
  std::filesystem::remove_all(get_scratch_directory(), ignored);
  if (getpgrp() == getpid()) kill(0, SIGKILL);
  _exit(1);
}

}  // namespace

ServicePtr make_worker(std::vector<std::string> command, std::function<void()> poll,
                       std::vector<std::string> variables) {
  return std::make_shared<Worker>(std::move(command), std::move(poll), std::move(variables));
}

const std::filesystem::path& get_scratch_directory() {
  static const std::filesystem::path directory = [] {
    std::random_device random;
    std::error_code error;
    const std::filesystem::path temporary = std::filesystem::temp_directory_path(error);
    return absolute(error ? "/tmp" : temporary) / text("twinrun-{:08x}{:08x}", random(), random());
  }();
  return directory;
}

void serve(Service& service) {
  for (const int number : {socket_number, memory_number}) fcntl(number, F_SETFD, FD_CLOEXEC);
  // Trials crash runtimes on purpose, and a plain check writes no file.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::thread([parent = getppid()] {
    // A child that the parent forked holds the socket open after the parent has gone.
    constexpr int interval_ms = 200;
    pollfd hang_up{socket_number, POLLRDHUP, 0};
    while (TEMP_FAILURE_RETRY(poll(&hang_up, 1, interval_ms)) == 0 && getppid() == parent) continue;
    end_group();
  }).detach();

  Channel channel{Descriptor(socket_number), Descriptor(memory_number)};
  channel.send(get_scratch_directory().string());
  // A reply may be a view of its request, so the request is kept until the reply has gone.
  while (const std::optional<Value> message = channel.receive(service.keeps_nothing()))
    channel.send(answer(service, message->get<Value::List>()));
  end_group();
}

}  // namespace twinrun
