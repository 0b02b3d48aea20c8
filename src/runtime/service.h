#pragma once

#include <functional>
#include <memory>

#include "formats/fields.h"

namespace twinrun {

/// Something that hosts models and answers requests about them: a Python adapter or a native runtime, in this
/// process or behind a Worker.
class Service {
 public:
  virtual ~Service() = default;

  /// `request` is a map of named arguments. Throws UsageError, Unavailable or ModelError.
  virtual Value call(const std::string& method, const Value& request, double timeout) = 0;
  /// Whether it is done with a request's tensors once it has answered, so that they need not be copied for it.
  virtual bool keeps_nothing() const { return false; }

  /// Changes whenever the service has lost what it held, as after a crash.
  virtual int generation() const { return 0; }
};

using ServicePtr = std::shared_ptr<Service>;

/// A reply is a map with one of the keys "result", "usage", "unavailable", "refused", "out_of_memory" and "raised".
/// Returns the result, or throws the error.
Value unwrap(const Value& reply);

// A request is a struct with TWINRUN_FIELDS, the name of its `method`, and the type of its `Reply`.

template <class Request>
Request::Reply send(Service& service, const Request& request, double timeout = 0) {
  return read_as<typename Request::Reply>(service.call(Request::method, Writer::of(request), timeout));
}

/// For a service: the request, if it is of this type.
template <class Request>
std::optional<Request> receive(const std::string& method, const Value& request) {
  return method == Request::method ? std::optional(read_as<Request>(request)) : std::nullopt;
}

/// For a service: the number of the Handle that a request is about.
std::int64_t get_handle_id(const Value& request);

struct RuntimeVersion {
  std::string version, location;
  std::string default_precision = {};  ///< What it computes float32 models in unless told otherwise, if that is less.
  TWINRUN_FIELDS(version, location, default_precision)
};

struct AboutRequest {
  static constexpr const char* method = "about";
  using Reply = RuntimeVersion;
  std::string device = {};
  TWINRUN_FIELDS(device)
};

struct ReleaseRequest {
  static constexpr const char* method = "release";
  using Reply = Value;
  std::int64_t id;
  TWINRUN_FIELDS(id)
};

/// Something that a service holds under a number. It is made on first use, made again if the service has lost it,
/// and released with its last owner.
class Handle {
 public:
  /// `create_request` returns the request that makes the object, to which the handle adds its "id".
  template <class Create>
  Handle(ServicePtr service, Create create_request)
      : Handle(std::move(service), decltype(create_request())::method,
               [create = std::move(create_request)] { return Writer::of(create()); }) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { release(); }

  /// Lets the service drop the object until it is next used.
  void release();

  std::int64_t id();
  /// What the service answered when it made the object.
  const Value& reply();
  template <class Request>
  Request::Reply send(const Request& request, double limit = 0) {
    return read_as<typename Request::Reply>(call(Request::method, Writer::of(request), id(), limit));
  }
  const ServicePtr& service() const { return service_; }

  /// The time that making the object may take. Zero is no limit.
  double timeout = 0;

 private:
  Handle(ServicePtr service, std::string method, std::function<Value()> request);
  Value call(const std::string& method, const Value& request, std::int64_t id, double limit);

  ServicePtr service_;
  std::string method_;
  std::function<Value()> request_;
  std::int64_t id_;
  int generation_ = -1;
  Value reply_;
};

}  // namespace twinrun
