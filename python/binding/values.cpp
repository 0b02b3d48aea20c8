#include "values.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/text.h"
#include "dlpack.h"
#include "twinrun/error.h"

namespace twinrun::python {
namespace {

std::string from_text(nb::handle content) {
  Py_ssize_t size = 0;
  if (const char* plain = PyUnicode_AsUTF8AndSize(content.ptr(), &size)) return {plain, static_cast<std::size_t>(size)};
  PyErr_Clear();
  const auto raw = nb::cast<nb::bytes>(content.attr("encode")("utf-8", "surrogateescape"));
  return {raw.c_str(), raw.size()};
}

Tensor from_buffer(nb::handle object, std::string_view dtype_name) {
  const std::optional<DType> dtype = dtype_named(dtype_name);
  if (!dtype) throw nb::type_error(text("arrays of dtype {} cannot be compared", dtype_name).c_str());
  auto view = std::make_unique<Py_buffer>();
  // Without the format, which NumPy cannot give for the dtypes of other packages.
  if (PyObject_GetBuffer(object.ptr(), view.get(), PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::shared_ptr<Py_buffer> owner(view.release(), [](Py_buffer* released) {
    const nb::gil_scoped_acquire lock;
    PyBuffer_Release(released);
    delete released;
  });
  if (owner->itemsize != static_cast<Py_ssize_t>(item_size(*dtype)))
    throw nb::type_error("a buffer's items are not of its dtype's size");
  return {*dtype, Shape(owner->shape, owner->shape + owner->ndim), Shape(owner->strides, owner->strides + owner->ndim),
          owner->buf, owner};
}

nb::handle get_adapter_table(const char* name) {
  return nb::object(nb::module_::import_("twinrun._values").attr(name)).release();
}

class Converter {
 public:
  /// With `requires_plain`, conversion stops at the first object that is not plain, as to_plain_values() defines it.
  explicit Converter(bool requires_plain) : requires_plain_(requires_plain) {}

  bool has_stopped() const { return requires_plain_ && !is_plain_; }

  Value convert(nb::handle object, int depth = 0) {
    if (depth > max_nesting) throw UsageError(text("values are nested over {} deep, or hold themselves", max_nesting));
    PyObject* raw = object.ptr();
    if (object.is_none() || has_stopped()) return {};
    if (PyBool_Check(raw)) return raw == Py_True;
    if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
    if (PyUnicode_Check(raw)) return from_text(object);
    if (PyCapsule_CheckExact(raw)) return track_device(from_capsule(object));
    if (PyList_Check(raw) || PyTuple_Check(raw)) return convert_sequence(object, depth);
    if (PyLong_Check(raw)) {
      int overflow = 0;
      const std::int64_t number = PyLong_AsLongLongAndOverflow(raw, &overflow);
      return overflow == 0 ? Value(number) : Value(from_text(nb::repr(object)));  // Its digits compare exactly.
    }
    if (PyDict_CheckExact(raw)) return convert_dict(object, depth);
    if (nb::isinstance<Tensor>(object)) return track_device(nb::cast<Tensor>(object));
    // Anything else is one step from a type above, and twinrun._values has an adapter for that step.
    static const nb::handle adapters = get_adapter_table("adapters");
    static const nb::handle plain_adapters = get_adapter_table("plain_adapters");
    const nb::object adapted = (requires_plain_ ? plain_adapters : adapters)[object.type()](object);
    is_plain_ &= !adapted.is(Py_NotImplemented);
    return convert(adapted, depth + 1);
  }

 private:
  Tensor track_device(Tensor tensor) {
    is_plain_ &= device_.value_or(tensor.device()) == tensor.device();
    device_ = tensor.device();
    return tensor;
  }

  Value convert_sequence(nb::handle sequence, int depth) {
    const bool is_named =
        PyTuple_Check(sequence.ptr()) && !PyTuple_CheckExact(sequence.ptr()) && nb::hasattr(sequence, "_fields");
    is_plain_ &= !is_named;
    Value::List items;
    for (const nb::handle item : sequence) items.push_back(convert(item, depth + 1));
    if (!is_named) return items;
    Value::Map map{{}, true};
    for (const nb::handle field : sequence.attr("_fields"))
      map.entries.emplace_back(from_text(field), items.at(map.entries.size()));
    return map;
  }

  Value convert_dict(nb::handle dict, int depth) {
    Value::Map map;
    for (const auto [key, item] : nb::borrow<nb::dict>(dict)) {
      const bool is_text = PyUnicode_Check(key.ptr());
      is_plain_ &= is_text || PyLong_CheckExact(key.ptr());  // Other keys can be equal and print differently.
      map.entries.emplace_back(is_text ? from_text(key) : Value::literal_key + from_text(nb::repr(key)),
                               convert(item, depth + 1));
    }
    return map;
  }

  bool requires_plain_;
  bool is_plain_ = true;
  std::optional<Device> device_;
};

/// A tensor whose strides are not whole elements is exported as a row-major copy, and has that copy's strides.
Shape get_element_strides(const Tensor& tensor) {
  const auto size = static_cast<std::int64_t>(item_size(tensor.dtype()));
  const bool is_whole = std::ranges::all_of(tensor.strides(), [&](std::int64_t stride) { return stride % size == 0; });
  Shape strides = is_whole ? tensor.strides() : Tensor(tensor.dtype(), tensor.shape(), {}, nullptr, nullptr).strides();
  for (std::int64_t& stride : strides) stride /= size;
  return strides;
}

/// __dlpack__(). Every consumer accepts an unversioned capsule.
nb::object export_tensor(const Tensor& tensor, std::optional<std::intptr_t> stream, nb::handle /*max_version*/,
                         nb::handle device, std::optional<bool> copy) {
  if (!device.is_none() && !device.equal(get_dlpack_device(tensor)))
    throw nb::buffer_error("__dlpack__: dl_device must be the tensor's own device");
  return to_capsule(copy.value_or(false) ? tensor.clone() : tensor, stream);
}

}  // namespace

Value to_value(nb::handle object) { return Converter(false).convert(object); }

std::optional<std::pair<Value, Value>> to_plain_values(nb::handle actual, nb::handle expected) {
  Converter converter(true);
  std::pair trees{converter.convert(actual), converter.convert(expected)};
  return converter.has_stopped() ? std::nullopt : std::optional(std::move(trees));
}

nb::object to_text(std::string_view content) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it
  return nb::steal(PyUnicode_DecodeUTF8(content.data(), std::ssize(content), "surrogateescape"));
}

nb::object to_object(const Value& value) {
  return std::visit(
      []<class T>(const T& content) -> nb::object {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return nb::none();
        } else if constexpr (std::is_same_v<T, std::string>) {
          return to_text(content);
        } else if constexpr (std::is_same_v<T, Value::List>) {
          nb::list list;
          for (const Value& item : content) list.append(to_object(item));
          return list;
        } else if constexpr (std::is_same_v<T, Value::Map>) {
          nb::dict map;
          for (const auto& [key, item] : content.entries) map[to_text(key)] = to_object(item);
          return map;
        } else {
          return nb::cast(content, nb::rv_policy::copy);
        }
      },
      value.variant());
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def(nb::new_(&from_buffer))
      .def_prop_ro("dtype", [](const Tensor& tensor) { return name(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("device",
                   [](const Tensor& tensor) {
                     return tensor.device().is_cpu() ? "cpu" : text("cuda:{}", tensor.device().index);
                   })
      .def_prop_ro("strides", &get_element_strides)
      .def_static("from_dlpack", [](nb::handle capsule) { return from_capsule(capsule, true); })
      .def("dlpack", &to_capsule, nb::arg("stream") = nb::none())
      .def("__dlpack__", &export_tensor, nb::kw_only(), nb::arg("stream") = nb::none(),
           nb::arg("max_version") = nb::none(), nb::arg("dl_device") = nb::none(), nb::arg("copy") = nb::none())
      .def("__dlpack_device__", &get_dlpack_device)
      .def("tobytes", [](const Tensor& tensor) {
        nb::bytearray bytes(nullptr, tensor.byte_size());
        tensor.copy_to(static_cast<std::byte*>(bytes.data()));
        return bytes;
      });
  module.def("view", [](nb::handle object) { return to_object(to_value(object)); }, nb::arg().none());
}

}  // namespace twinrun::python
