#include "backend/bridge/shape_function.h"

#include <ATen/ExpandUtils.h>
#include <c10/util/strides.h>

#include <unordered_map>

namespace softnpu {
namespace {

std::unordered_map<std::string, ShapeFunction::Boxed>& shape_functions() {
  static auto& table = *new std::unordered_map<std::string, ShapeFunction::Boxed>;
  return table;
}

}  // namespace

Shape Shape::contiguous(at::IntArrayRef sizes, at::ScalarType dtype, at::MemoryFormat format) {
  for (const std::int64_t size : sizes) {
    TORCH_CHECK(size >= 0, "Trying to create tensor with negative dimension ", size, ": ", sizes);
  }
  Shape shape{.dtype = dtype, .sizes = at::DimVector(sizes)};
  if (format == at::MemoryFormat::ChannelsLast && sizes.size() == 4) {
    shape.strides = at::DimVector(c10::get_channels_last_strides_2d(sizes));
  } else if (format == at::MemoryFormat::ChannelsLast3d && sizes.size() == 5) {
    shape.strides = at::DimVector(c10::get_channels_last_strides_3d(sizes));
  } else {
    shape.strides = c10::contiguous_strides(sizes);
  }
  return shape;
}

Shape Shape::like(const at::Tensor& tensor, std::optional<at::ScalarType> dtype) {
  return {
      .dtype = dtype.value_or(tensor.scalar_type()),
      .sizes = at::DimVector(tensor.sizes()),
      .strides = tensor.is_non_overlapping_and_dense()
                     ? at::DimVector(tensor.strides())
                     : at::DimVector(at::infer_dense_strides(tensor.sizes(), tensor.strides()))};
}

const ShapeFunction::Boxed* ShapeFunction::find(const c10::OperatorName& overload) {
  const auto found = shape_functions().find(c10::toString(overload));
  return found != shape_functions().end() ? &found->second : nullptr;
}

void ShapeFunction::add(std::initializer_list<const char*> overloads, const Boxed& function) {
  for (const char* overload : overloads) {
    const bool first = shape_functions().emplace(std::string("aten::") + overload, function).second;
    TORCH_INTERNAL_ASSERT(first, overload, " has two shape functions");
  }
}

}  // namespace softnpu
