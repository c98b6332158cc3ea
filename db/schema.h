#pragma once

#include "db/sqlite.h"

namespace attune {

inline constexpr int kFirstSchemaWithChecksums = 4;

int latest_schema_version();

// 0 for an empty file. Throws InputError if the file is foreign, newer or cut short, or if its tables are not
// those of its version.
int schema_version(const Connection& connection);

// Brings the database to the latest version, at once or not at all.
void migrate(const Connection& connection);

}  // namespace attune
