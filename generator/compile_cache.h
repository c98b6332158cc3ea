// Code objects on disk, each under the digest of its module and toolchain.
//
// The folder is $ATTUNE_CACHE_DIR, else $XDG_CACHE_HOME/attune, else ~/.cache/attune. Any number of processes
// may share it, and it may be deleted at any time. A damaged entry is compiled again, and a folder that
// cannot be written only costs time.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "generator/builder.h"
#include "generator/code_object.h"

namespace attune {

// Nothing if the folder can be written.
std::optional<std::string> why_not_cached();

// Like lower(builder, Stage::kObject).
CodeObject compile_cached(ir::Builder& builder);

// A CodeObject as bytes that carry a checksum, and back. Damaged bytes give nothing.
std::string encode(const CodeObject& object);
std::optional<CodeObject> decode_code_object(std::string_view bytes);

}  // namespace attune
