// attune.Plan: one step's kernel, workspace and work list, which all its layers share.
#pragma once

#include "forward.h"

namespace attune::binding {

class StepPlan {
 public:
  StepPlan(nb::handle q, nb::handle k, nb::handle v, const nb::dict& options);

  void update();
  nb::object call(nb::handle q, nb::handle k, nb::handle v, nb::handle out, nb::handle lse,
                  const nb::dict& layer_options);
  const char* description() const { return plan_in(plan_).info.description; }

 private:
  void require_as_planned(const Inputs& inputs) const;

  Options options_;
  // The planned tensors' sizes and types. They hold no memory, so a Plan keeps no layer's activations alive.
  Tensor q_, k_, v_;
  Inputs planned_;
  nb::object device_;
  Mode mode_;
  attune_plan_desc desc_;
  nb::object plan_;
  Scratch scratch_;
};

}  // namespace attune::binding
