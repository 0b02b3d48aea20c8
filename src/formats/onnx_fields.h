#pragma once

#include <cstdint>

// Field numbers from onnx.proto, a namespace for each message.
namespace twinrun::onnx {

namespace model_field {
enum : std::uint8_t { ir_version = 1, graph = 7, opset_import = 8, functions = 25 };
}
namespace graph_field {
enum : std::uint8_t { node = 1, name = 2, initializer = 5, input = 11, output = 12, sparse_initializer = 15 };
}
namespace node_field {
enum : std::uint8_t { input = 1, output = 2, name = 3, op_type = 4, attribute = 5, doc = 6, domain = 7, metadata = 9 };
}
namespace attribute_field {
enum : std::uint8_t { name = 1, real = 2, integer = 3, string = 4, tensor = 5, graph = 6, reals = 7, integers = 8 };
}
namespace value_field {
enum : std::uint8_t { name = 1, type = 2 };
}
namespace type_field {
enum : std::uint8_t { tensor = 1, sequence = 4, optional = 9 };
}
namespace tensor_type_field {
enum : std::uint8_t { element = 1, shape = 2 };
}
namespace dimension_field {
enum : std::uint8_t { size = 1, name = 2 };
}

}  // namespace twinrun::onnx
