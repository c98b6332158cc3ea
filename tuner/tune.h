// From a Workload to rows in a database: compile a Job here, and run it here or elsewhere.
#pragma once

#include <filesystem>

#include "db/database.h"
#include "db/winners.h"
#include "tuner/measure/supervisor.h"
#include "tuner/toolchain.h"
#include "tuner/workload/workload.h"

namespace attune {

struct TuneOptions {
  SearchOptions search;
  int jobs = 1;                // Compilers at a time.
  double timeout_seconds = 0;  // As for run_job.
};

// Throws InputError at a Problem that the kernels do not support.
void require_supported(Arch arch, const Workload& workload);

// Compiles every candidate, for attune-worker. `database`, which may be null, supplies the history.
Job make_job(const Toolchain& toolchain, const Workload& workload, Arch arch, const Database* database,
             const TuneOptions& options);

// The budget covers compiling too. Each finished check and Shape is committed at once.
JobSummary tune(const Toolchain& toolchain, const Workload& workload, const Devices& devices,
                Database& database, const TuneOptions& options);

// The winners for the workload on one chip. Its rows from other chips are counted as skipped.
Standings standings_for(const Database& database, const Workload& workload, const Run& device);

}  // namespace attune
