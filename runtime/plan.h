#pragma once

#include <memory>
#include <string>

#include "attune/attune.h"
#include "runtime/context.h"
#include "runtime/program.h"

namespace attune {

// It does not change once it is made, so any number of threads can launch it.
class Plan {
 public:
  Plan(std::shared_ptr<Context> context, const attune_plan_desc& desc);

  attune_plan_info info() const;
  void launch(const Call& call) const { enqueue(attention_, call); }
  void append(const attune_append_args& call) const { enqueue(append_, call); }
  void merge(const attune_merge_args& call) const { enqueue(merge_, call); }
  void check_result(void* stream, const void* workspace, int batch) const;

 private:
  std::string explain() const;

  std::shared_ptr<Context> context_;
  Description described_;
  Selection selection_;
  const LoadedKernel& kernel_;
  Program attention_, append_, merge_;
  std::string explanation_;
};

}  // namespace attune
