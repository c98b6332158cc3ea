// From a Workload to rows in a database: compile a Job here, and run it here or elsewhere.
#pragma once

#include <span>

#include "db/database.h"
#include "db/winners.h"
#include "tuner/measure/supervisor.h"
#include "tuner/packaging/review.h"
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

// For attune-worker, which has no compiler: compiles the ranked kernels, and as many others as the budget has
// time for. `database`, which may be null, supplies the history.
Job make_job(const Toolchain& toolchain, const Workload& workload, Arch arch, const Database* database,
             const TuneOptions& options);

// Runs a Job into the database, and compiles its kernels as the search asks for them. The budget covers both.
JobSummary tune(const Toolchain& toolchain, const Workload& workload, const Devices& devices,
                Database& database, const TuneOptions& options);

// Whether a run on `device` would replace a stale winner. An estimate cannot replace a measurement.
bool can_refresh(const Run& device, const StaleWinner& winner);

// A Job that searches nothing: it checks each winner's Schedule, and times it with its stored splits beside
// the baseline. Where there is no code for that Schedule, it times what a pack holds instead. `winners` are
// some of the review's stale ones, all for `arch`.
Job make_refresh_job(const Toolchain& toolchain, const Review& review, std::span<const StaleWinner> winners,
                     Arch arch);

// Each check, batch of times and winner is committed at once.
JobSummary run_into(Database& database, const Job& job, const Devices& devices, double timeout_seconds);

// The winners for the workload on one chip. Its rows from other chips are counted as skipped.
Standings standings_for(const Database& database, const Workload& workload, const Run& device);

}  // namespace attune
