#include "tuner/replay/saved_functions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/integer.h"
#include "tuner/verify/elements.h"

namespace attune {
namespace {

using expr::Element;

std::string dtype_name(Element element) {
  return std::array{"BOOL", "U8", "I32", "I64", "F16", "BF16", "F32"}.at(static_cast<size_t>(element));
}

double element_at(const Tensor& tensor, Element element, int64_t index) {
  const void* data = data_of(&tensor);
  const int64_t offset_bytes = index * element_bytes(element);
  switch (element) {
    case Element::kBool: return value_at<uint8_t>(data, offset_bytes) != 0;
    case Element::kU8: return value_at<uint8_t>(data, offset_bytes);
    case Element::kF16: return decode(DataType::kFp16, value_at<uint16_t>(data, offset_bytes));
    case Element::kBf16: return decode(DataType::kBf16, value_at<uint16_t>(data, offset_bytes));
    case Element::kF32: return value_at<float>(data, offset_bytes);
    default: return value_at<int32_t>(data, offset_bytes);  // Of an i64, that is the low half.
  }
}

template <class Value>
Value read_scalar(TensorReader& reader, const std::string& name, Element element) {
  constexpr std::string_view kAxes = "[] or [1]";
  const size_t rank = std::min<size_t>(reader.get(name, kAxes).shape.size(), 1);
  return value_at<Value>(
      data_of(&reader.get(name, dtype_name(element), std::vector<int64_t>(rank, 1), kAxes)), 0);
}

void read_captures(attune_captures& captures, const Captures& named, TensorReader& reader) {
  for (int number = 0; number < expr::kMaxTensors; ++number) {
    const auto& read = named.tensors[number];
    if (!read) continue;
    const std::string name = fmt::format("t{}", number);
    const Tensor& tensor =
        reader.get(name, dtype_name(read->element), std::vector(read->rank, TensorReader::kAny),
                   fmt::format("of rank {}", read->rank));
    captures.tensors[number] = array_of(name, tensor, read->element);
  }
  for (int number = 0; number < expr::kMaxScalars; ++number) {
    if (named.floats[number])
      captures.floats[number] = read_scalar<float>(reader, fmt::format("f{}", number), Element::kF32);
    if (named.ints[number])
      captures.ints[number] = read_scalar<int32_t>(reader, fmt::format("i{}", number), Element::kI32);
  }
}

void read_block_map(SavedBatch& batch, TensorReader& reader) {
  constexpr std::string_view kAxes = "[B, Hq, blocks of queries, blocks of keys]";
  const Shape& bounds = batch.bounds;
  const Tensor& map = reader.get("block_map", "U8", std::vector(4, TensorReader::kAny), kAxes);
  require_covers("block_map", map,
                 {bounds.batch, bounds.heads_q, ceil_div(bounds.seqlen_q, batch.problem.block_queries),
                  ceil_div(bounds.seqlen_kv, batch.problem.block_keys)},
                 kAxes);
  batch.args.block_map = array_of("block_map", map, Element::kU8);
}

}  // namespace

void read_functions(SavedBatch& batch, TensorReader& reader) {
  const Problem& problem = batch.problem;
  read_captures(batch.args.captures, captures_of(problem.score_mod, problem.mask_mod), reader);
  if (problem.has_block_map()) {
    read_block_map(batch, reader);
  } else if (reader.has("block_map")) {
    throw InputError("the tensor block_map needs --block-size");
  }
}

FunctionValues function_values(const SavedBatch& batch) {
  FunctionValues values(batch.problem);
  for (int number = 0; number < expr::kMaxTensors; ++number) {
    if (auto& tensor = values.tensors[number])
      tensor = host_array(batch.tensors.at(fmt::format("t{}", number)), tensor->element);
  }
  std::ranges::copy(batch.args.captures.floats, values.floats.begin());
  std::ranges::copy(batch.args.captures.ints, values.ints.begin());
  if (batch.problem.has_block_map())
    values.block_map = host_array(batch.tensors.at("block_map"), Element::kU8);
  return values;
}

attune_array array_of(const std::string& name, const Tensor& tensor, Element element) {
  if (tensor.bytes.empty()) refuse_shape(name, tensor, "at least 1 along each axis");
  attune_array array{.data = data_of(&tensor)};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    array.sizes[axis] = tensor.shape[axis];
    array.strides_bytes[axis] = row_major_stride(tensor.shape, axis) * element_bytes(element);
  }
  return array;
}

HostArray host_array(const Tensor& tensor, Element element) {
  HostArray array(element, {tensor.shape.begin(), tensor.shape.end()}, 0);
  for (int64_t index = 0; index < std::ssize(array.values); ++index)
    array.values[index] = element_at(tensor, element, index);
  return array;
}

void require_covers(const std::string& name, const Tensor& tensor, const std::vector<int64_t>& least,
                    std::string_view axes) {
  for (size_t axis = 0; axis < least.size(); ++axis) {
    if (tensor.shape[axis] != 1 && tensor.shape[axis] < least[axis])
      refuse_shape(name, tensor,
                   fmt::format("{}, with 1 or at least {} along axis {}", axes, least[axis], axis));
  }
}

}  // namespace attune
