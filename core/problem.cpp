#include "core/problem.h"

namespace attune {
namespace {

constexpr std::array kFields = {
    field<Problem, &Problem::dtype>("dtype"),
    field<Problem, &Problem::head_dim>("head_dim"),
    field<Problem, &Problem::head_dim_v>("head_dim_v"),
    field<Problem, &Problem::kv>("kv"),
    field<Problem, &Problem::page_size>("page_size", Written::kUnlessDefault),
    field<Problem, &Problem::causal>("causal"),
    field<Problem, &Problem::numerics>("numerics", Written::kUnlessDefault),
};

}  // namespace

std::string to_string(const Problem& problem) { return format_fields<Problem>(kFields, problem); }

Problem parse_problem(std::string_view text) {
  const auto problem = parse_fields<Problem>(kFields, text);
  validate(problem);
  return problem;
}

void validate(const Problem& problem) {
  for (int size : {problem.head_dim, problem.head_dim_v}) {
    if (size <= 0) throw InputError("a head size must be positive, not " + std::to_string(size));
  }
  if (problem.page_size < 0 || problem.page_size > kMaxPageSize) {
    throw InputError("the page size must be from 1 to " + std::to_string(kMaxPageSize) + ", not " +
                     std::to_string(problem.page_size));
  }
  if (!problem.paged() && problem.page_size != kAnyPageSize) {
    throw InputError("packed KV has no page size, but " + std::to_string(problem.page_size) + " was given");
  }
}

}  // namespace attune
