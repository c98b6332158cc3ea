#include "tuner/replay/safetensors.h"

#include <cstring>

#include "core/error.h"
#include "core/file.h"
#include "core/integer.h"
#include "tuner/workload/json.h"

namespace attune {
namespace {

constexpr size_t kSizeBytes = sizeof(uint64_t);

// The name gives the bits: "BF16", "I32", "F8_E4M3". "BOOL" has 8.
double bytes_per_element(const std::string& dtype) {
  const size_t digits = dtype.find_first_of("123456789");
  return digits == std::string::npos ? 1 : std::strtod(&dtype[digits], nullptr) / 8;
}

Tensor tensor_from(const Json& entry, std::string_view data) {
  const auto is_sizes = [&](const char* key) {
    return entry.contains(key) && entry[key].is_array() &&
           std::ranges::all_of(entry[key], [](const Json& size) {
             return size.is_number_unsigned() && size.get<uint64_t>() <= INT64_MAX;
           });
  };
  if (!is_sizes("shape") || !is_sizes("data_offsets") || entry["data_offsets"].size() != 2 ||
      !entry.contains("dtype") || !entry["dtype"].is_string()) {
    throw InputError("lacks a proper dtype, shape or data_offsets");
  }
  Tensor tensor{entry["dtype"], entry["shape"]};
  const uint64_t begin = entry["data_offsets"][0];
  const uint64_t end = entry["data_offsets"][1];
  if (begin > end || end > data.size()) throw InputError("lies past the end of the file");
  // A double is exact for any size that a file can have, and does not wrap for the others.
  double size_bytes = bytes_per_element(tensor.dtype);
  for (int64_t extent : tensor.shape) size_bytes *= static_cast<double>(extent);
  if (size_bytes != static_cast<double>(end - begin))
    throw InputError("has a shape that does not match its bytes");
  tensor.bytes = data.substr(begin, end - begin);
  return tensor;
}

}  // namespace

int64_t row_major_stride(const std::vector<int64_t>& shape, size_t axis) {
  // The axes of an empty tensor can be of any size. Unsigned, their product wraps harmlessly.
  uint64_t stride = 1;
  for (size_t inner = axis + 1; inner < shape.size(); ++inner) stride *= shape[inner];
  return static_cast<int64_t>(stride % (uint64_t{1} << 56));
}

Tensors read_safetensors(const std::filesystem::path& path) {
  const std::string file = read_file(path);
  uint64_t header_bytes = 0;
  if (file.size() > kSizeBytes) std::memcpy(&header_bytes, file.data(), kSizeBytes);
  if (header_bytes == 0 || header_bytes > file.size() - kSizeBytes || file[kSizeBytes] != '{') {
    throw InputError(path.string() + " is not a safetensors file, or is cut short");
  }
  const std::string_view rest = std::string_view(file).substr(kSizeBytes);
  const Json header = parse_json(rest.substr(0, header_bytes), "the header of " + path.string());
  Tensors tensors;
  for (const auto& [name, entry] : header.items()) {
    try {
      if (name != "__metadata__") tensors[name] = tensor_from(entry, rest.substr(header_bytes));
    } catch (const InputError& error) {
      throw InputError(path.string() + ": the tensor " + name + " " + error.what());
    }
  }
  return tensors;
}

void write_safetensors(const std::filesystem::path& path, const Tensors& tensors) {
  Json header = Json::object();
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
    data += tensor.bytes;
  }
  std::string text = header.dump();
  const uint64_t header_bytes = round_up(text.size(), kSizeBytes);
  text.resize(header_bytes, ' ');
  write_file(path, std::string(reinterpret_cast<const char*>(&header_bytes), kSizeBytes) + text + data);
}

}  // namespace attune
