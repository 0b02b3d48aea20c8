#include "values.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/class_type.h>
#include <ATen/core/jit_type.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "base/text.h"

namespace twinrun::libtorch {
namespace {

using enum c10::ScalarType;

/// In the order of DType.
constexpr std::array types{Bool,
                           Char,
                           Short,
                           Int,
                           Long,
                           Byte,
                           UInt16,
                           UInt32,
                           UInt64,
                           Float8_e4m3fn,
                           Float8_e4m3fnuz,
                           Float8_e5m2,
                           Float8_e5m2fnuz,
                           Float8_e8m0fnu,
                           Half,
                           BFloat16,
                           Float,
                           Double,
                           ComplexHalf,
                           ComplexFloat,
                           ComplexDouble};

constexpr const char* undefined = "undefined tensor";

Tensor view(at::Tensor tensor) {
  if (tensor.is_quantized()) tensor = tensor.dequantize();
  if (tensor.layout() != at::kStrided) tensor = tensor.to_dense();
  tensor = tensor.cpu().resolve_conj().resolve_neg();
  const auto* type = std::ranges::find(types, tensor.scalar_type());
  if (type == types.end())
    throw UsageError(text("tensors of type {} cannot be compared", c10::toString(tensor.scalar_type())));
  Shape strides = tensor.strides().vec();
  for (std::int64_t& stride : strides) stride *= tensor.element_size();
  return {static_cast<DType>(type - types.begin()), tensor.sizes().vec(), strides, tensor.const_data_ptr(),
          std::make_shared<at::Tensor>(tensor)};
}

std::string printed(const c10::IValue& value) { return (std::ostringstream() << value).str(); }

Value convert(const c10::IValue& value, bool copies) {
  if (value.isTensor() && !value.toTensor().defined()) return undefined;
  if (value.isTensor()) return copies ? view(value.toTensor()).clone() : view(value.toTensor());
  if (value.isNone()) return {};
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isComplexDouble())
    return from_doubles(DType::complex128, {},
                        std::array{value.toComplexDouble().real(), value.toComplexDouble().imag()});
  if (value.isDevice()) return printed(value);
  if (value.isTuple() || value.isList()) {
    Value::List items;
    for (const c10::IValue& item : value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef())
      items.push_back(convert(item, copies));
    return items;
  }
  Value::Map map;
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      map.entries.emplace_back(
          entry.key().isString() ? entry.key().toStringRef() : Value::literal_key + printed(entry.key()),
          convert(entry.value(), copies));
    }
    return map;
  }
  if (!value.isObject()) throw UsageError(text("a value of kind {} cannot be compared", value.tagKind()));
  const c10::ivalue::Object& object = value.toObjectRef();
  for (std::size_t k = 0; k < object.slots().size(); ++k)
    map.entries.emplace_back(object.type()->getAttributeName(k), convert(object.slots()[k], copies));
  return map;
}

template <class Change>
c10::IValue map_tensors(const c10::IValue& value, const Change& change) {
  if (value.isTensor()) return value.toTensor().defined() ? c10::IValue(change(value.toTensor())) : value;
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) list.push_back(map_tensors(item, change));
    return list;
  }
  if (value.isTuple()) {
    Arguments items;
    for (const c10::IValue& item : value.toTupleRef().elements()) items.push_back(map_tensors(item, change));
    return c10::ivalue::Tuple::create(std::move(items));
  }
  if (!value.isGenericDict()) return value;
  c10::impl::GenericDict dict = value.toGenericDict().copy();
  for (const auto& entry : dict) entry.setValue(map_tensors(entry.value(), change));
  return dict;
}

}  // namespace

Value to_value(const c10::IValue& value) { return convert(value, false); }
Value copied(const c10::IValue& value) { return convert(value, true); }

at::Tensor to_torch(const Tensor& tensor) {
  at::Tensor copy = at::empty(tensor.shape(), types[static_cast<std::size_t>(tensor.dtype())]);
  tensor.copy_to(static_cast<std::byte*>(copy.mutable_data_ptr()));
  return copy;
}

c10::IValue to_ivalue(const Value& value, const c10::TypePtr& type) {
  if (value.is_none()) return {};
  if (const auto optional = type->cast<c10::OptionalType>()) return to_ivalue(value, optional->getElementType());
  if (const auto* tensor = value.get_if<Tensor>()) return to_torch(*tensor);
  if (const auto* flag = value.get_if<bool>()) return *flag;
  if (const auto* real = value.get_if<double>()) return *real;
  if (const auto* whole = value.get_if<std::int64_t>())
    return type->kind() == c10::TypeKind::FloatType ? c10::IValue(static_cast<double>(*whole)) : c10::IValue(*whole);
  if (const auto* word = value.get_if<std::string>()) {
    if (type->kind() == c10::TypeKind::TensorType) return at::Tensor();
    return type->kind() == c10::TypeKind::DeviceObjType ? c10::IValue(c10::Device(*word)) : c10::IValue(*word);
  }
  const auto inner = [&](std::size_t k) {
    return type->containedTypes().empty() ? type : type->containedType(std::min(k, type->containedTypeSize() - 1));
  };
  const auto* map = value.get_if<Value::Map>();
  if (map != nullptr && type->kind() == c10::TypeKind::DictType) {
    c10::impl::GenericDict dict(inner(0), inner(1));
    for (const auto& [key, item] : map->entries) {
      dict.insert(
          key.starts_with(Value::literal_key) ? c10::IValue(std::int64_t{std::stoll(key.substr(1))}) : c10::IValue(key),
          to_ivalue(item, inner(1)));
    }
    return dict;
  }
  Arguments items;
  for (std::size_t k = 0; k < (map != nullptr ? map->entries.size() : value.get<Value::List>().size()); ++k) {
    items.push_back(to_ivalue(map != nullptr ? map->entries[k].second : value.get<Value::List>()[k], inner(k)));
  }
  if (type->kind() != c10::TypeKind::ListType) return c10::ivalue::Tuple::create(std::move(items));
  c10::impl::GenericList list(inner(0));
  for (c10::IValue& item : items) list.push_back(std::move(item));
  return list;
}

Inputs tensors_in(const Arguments& arguments) {
  Inputs tensors;
  for (const c10::IValue& argument : arguments) {
    map_tensors(argument, [&](const at::Tensor& tensor) {
      tensors.push_back(view(tensor).clone());
      return tensor;
    });
  }
  return tensors;
}

Arguments with_tensors(const Arguments& arguments, const Inputs& tensors) {
  std::size_t next = 0;
  const auto replace = [&](const at::Tensor& old) {
    at::Tensor fresh = to_torch(tensors.at(next++));
    if (old.is_quantized()) return old.clone();  // Its scale belongs to the values that it was given with.
    // In the layout that the caller chose, which may be what is under test.
    const bool keeps_layout = old.layout() == at::kStrided && !old.is_contiguous() &&
                              old.is_non_overlapping_and_dense() && old.sizes() == fresh.sizes();
    return keeps_layout ? fresh.new_empty_strided(old.sizes(), old.strides()).copy_(fresh) : fresh;
  };
  Arguments filled;
  for (const c10::IValue& argument : arguments) filled.push_back(map_tensors(argument, replace));
  return filled;
}

}  // namespace twinrun::libtorch
