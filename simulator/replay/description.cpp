#include "simulator/replay/description.h"

#include <llvm/Support/JSON.h>
#include <llvm/Support/MemoryBuffer.h>

#include <algorithm>

#include "simulator/failure.h"

namespace attune::sim {
namespace {

namespace json = llvm::json;

constexpr int64_t kMaxArgumentOffset = 1 << 16;

[[noreturn]] void reject(const std::string& where, std::string_view reason) {
  fail(Status::invalid_value, "{} {}", where, reason);
}

const json::Object& as_object(const json::Value& value, const std::string& where,
                              std::initializer_list<llvm::StringRef> keys = {}) {
  const json::Object* object = value.getAsObject();
  if (object == nullptr) reject(where, "must be an object");
  for (const auto& [key, member] : *object) {
    if (keys.size() != 0 && std::ranges::find(keys, llvm::StringRef(key)) == keys.end()) {
      reject(where, "has the unknown key '" + key.str() + "'");
    }
  }
  return *object;
}

const json::Array& as_array(const json::Value& value, const std::string& where) {
  if (value.getAsArray() == nullptr) reject(where, "must be an array");
  return *value.getAsArray();
}

std::string as_text(const json::Value& value, const std::string& where) {
  if (!value.getAsString() || value.getAsString()->empty())
    reject(where, "must be a string that is not empty");
  return value.getAsString()->str();
}

int64_t as_integer(const json::Value& value, const std::string& where, int64_t least, int64_t most) {
  const std::optional<int64_t> number = value.getAsInteger();
  if (!number || *number < least || *number > most)
    reject(where, fmt::format("must be an integer from {} to {}", least, most));
  return *number;
}

Dim3 as_size(const json::Value* value, const std::string& where) {
  if (value == nullptr) reject(where, "is missing");
  const json::Array& extents = as_array(*value, where);
  if (extents.empty() || extents.size() > 3) reject(where, "must have one to three extents");
  Dim3 size = {1, 1, 1};
  for (size_t axis = 0; axis < extents.size(); ++axis)
    size[axis] = as_integer(extents[axis], "each extent of " + where, 1, INT32_MAX);
  return size;
}

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// `type` is "i32", "i64" or "f32".
std::string encode_number(const json::Value& value, llvm::StringRef type, const std::string& where) {
  if (type == "i32") return bytes_of<uint32_t>(as_integer(value, where, INT32_MIN, UINT32_MAX));
  if (type == "i64") return bytes_of(as_integer(value, where, INT64_MIN, INT64_MAX));
  if (!value.getAsNumber()) reject(where, "must be a number");
  return bytes_of<float>(*value.getAsNumber());
}

Description::Buffer read_buffer(const json::Value& value, const std::string& where,
                                const std::filesystem::path& folder) {
  const json::Object& object =
      as_object(value, where, {"file", "i32", "i64", "f32", "bytes", "fill", "output"});
  Description::Buffer buffer;
  int sources = 0;
  for (const auto& [key, member] : object) {
    const std::string here = where + "." + key.str();
    if (key == "bytes") {
      buffer.size_bytes = as_integer(member, here, 1, INT64_MAX);
    } else if (key == "fill") {
      buffer.fill = as_integer(member, here, 0, 255);
    } else if (key == "output") {
      buffer.output = as_text(member, here);
      if (buffer.output != "-") buffer.output = folder / buffer.output;
    } else if (++sources > 1) {
      reject(where, "may have only one of file, i32, i64 and f32");
    } else if (key == "file") {
      buffer.contents = read_file(folder / as_text(member, here));
    } else {
      for (const json::Value& number : as_array(member, here))
        buffer.contents += encode_number(number, key, "each of " + here);
    }
  }
  if (buffer.size_bytes == 0) buffer.size_bytes = buffer.contents.size();
  if (buffer.size_bytes == 0) reject(where, "needs contents or a size in bytes");
  if (buffer.size_bytes < buffer.contents.size()) reject(where, "is smaller than its contents");
  return buffer;
}

void add_argument(const json::Value& value, const std::string& where, Description& description) {
  const json::Object& object = as_object(value, where, {"buffer", "i32", "i64", "f32", "offset"});
  const json::Value* offset = object.get("offset");
  if (object.size() != (offset == nullptr ? 1 : 2))
    reject(where, "must have one of buffer, i32, i64 and f32");
  Description::Argument argument;
  for (const auto& [key, member] : object) {
    if (key == "offset") continue;
    if (key == "buffer") argument.buffer = as_text(member, where + ".buffer");
    argument.bytes =
        key == "buffer" ? bytes_of<uint64_t>(0) : encode_number(member, key, where + "." + key.str());
  }
  if (!argument.buffer.empty() && !description.buffers.contains(argument.buffer)) {
    reject(where, "names the unknown buffer '" + argument.buffer + "'");
  }
  if (offset != nullptr) {
    argument.offset = as_integer(*offset, where + ".offset", 0, kMaxArgumentOffset);
  } else if (!description.arguments.empty()) {
    const Description::Argument& last = description.arguments.back();
    argument.offset = llvm::alignTo(last.offset + last.bytes.size(), argument.bytes.size());
  }
  description.arguments.push_back(std::move(argument));
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const auto file = llvm::MemoryBuffer::getFile(path.string());
  if (!file) fail(Status::invalid_value, "cannot read {}: {}", path.string(), file.getError().message());
  return (*file)->getBuffer().str();
}

Description read_description(const std::filesystem::path& path) {
  llvm::Expected<json::Value> parsed = json::parse(read_file(path));
  if (!parsed) reject(path.string(), "is not JSON: " + llvm::toString(parsed.takeError()));
  const json::Object& root = as_object(
      *parsed, path.string(), {"kernel", "grid", "block", "dynamic_lds_bytes", "buffers", "arguments"});
  const std::string file = path.string() + ": ";

  Description description;
  description.geometry = {as_size(root.get("grid"), file + "grid"),
                          as_size(root.get("block"), file + "block")};
  if (const json::Value* kernel = root.get("kernel")) description.kernel = as_text(*kernel, file + "kernel");
  if (const json::Value* bytes = root.get("dynamic_lds_bytes")) {
    description.geometry.dynamic_lds_bytes = as_integer(*bytes, file + "dynamic_lds_bytes", 0, INT32_MAX);
  }
  if (const json::Value* buffers = root.get("buffers")) {
    for (const auto& [name, buffer] : as_object(*buffers, file + "buffers")) {
      description.buffers[name.str()] =
          read_buffer(buffer, file + "buffers." + name.str(), path.parent_path());
    }
  }
  if (const json::Value* arguments = root.get("arguments")) {
    for (const json::Value& argument : as_array(*arguments, file + "arguments")) {
      add_argument(argument, fmt::format("{}arguments[{}]", file, description.arguments.size()), description);
    }
  }
  return description;
}

}  // namespace attune::sim
