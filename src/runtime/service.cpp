#include "runtime/service.h"

#include <atomic>

#include "twinrun/error.h"

namespace twinrun {

Value unwrap(const Value& reply) {
  if (const auto* message = reply["usage"].get_if<std::string>()) throw UsageError(*message);
  if (const auto* message = reply["unavailable"].get_if<std::string>()) throw Unavailable(*message);
  if (const auto* message = reply["refused"].get_if<std::string>())
    throw ModelError(ModelError::Kind::refused, *message);
  if (const auto* message = reply["out_of_memory"].get_if<std::string>())
    throw ModelError(ModelError::Kind::out_of_memory, *message);
  if (const auto* message = reply["raised"].get_if<std::string>()) throw ModelError(ModelError::Kind::raised, *message);
  return reply["result"];
}

std::int64_t get_handle_id(const Value& request) { return request["id"].get<std::int64_t>(); }

Handle::Handle(ServicePtr service, std::string method, std::function<Value()> request)
    : service_(std::move(service)), method_(std::move(method)), request_(std::move(request)) {
  static std::atomic<std::int64_t> last_id;
  id_ = ++last_id;
}

void Handle::release() {
  // While an exception such as Ctrl-C unwinds, the service may be in no state to answer, and it is about to end.
  if (generation_ != service_->generation() || std::uncaught_exceptions() > 0) return;
  generation_ = -1;
  try {
    twinrun::send(*service_, ReleaseRequest{id_});
  } catch (const std::exception&) {
    return;  // A service that has failed holds nothing.
  }
}

std::int64_t Handle::id() {
  if (generation_ != service_->generation()) {
    reply_ = call(method_, request_(), id_, timeout);
    generation_ = service_->generation();
  }
  return id_;
}

const Value& Handle::reply() {
  if (generation_ < 0) id();
  return reply_;
}

Value Handle::call(const std::string& method, const Value& request, std::int64_t id, double limit) {
  Value::Map arguments = request.get<Value::Map>();
  arguments.entries.emplace_back("id", id);
  return service_->call(method, std::move(arguments), limit);
}

}  // namespace twinrun
