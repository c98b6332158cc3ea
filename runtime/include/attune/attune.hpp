// Ownership and exceptions over attune.h, for C++17. Every call fills in struct_size.
#ifndef ATTUNE_ATTUNE_HPP_
#define ATTUNE_ATTUNE_HPP_

#include <memory>
#include <stdexcept>
#include <string>

#include "attune/attune.h"

// The inner namespace keeps these names apart from the static library's own.
namespace attune {
inline namespace api {

class Error : public std::runtime_error {
 public:
  explicit Error(attune_status status) : std::runtime_error(attune_last_error()), status_(status) {}

  attune_status status() const noexcept { return status_; }

 private:
  attune_status status_;
};

// For a call of attune.h itself.
inline void check(attune_status status) {
  if (status != ATTUNE_OK) throw Error(status);
}

// It may outlive its Context, and must outlive its launches and the graphs that hold them.
class Plan {
 public:
  explicit Plan(attune_plan* owned) noexcept : handle_(owned, attune_plan_destroy) {}

  attune_plan_info info() const {
    attune_plan_info info = {};
    info.struct_size = sizeof(info);
    check(attune_plan_get_info(get(), &info));
    return info;
  }

  void launch(attune_launch_args args) const {
    args.struct_size = sizeof(args);
    check(attune_launch(get(), &args));
  }

  void backward(attune_launch_args args, attune_gradients gradients) const {
    args.struct_size = sizeof(args);
    gradients.struct_size = sizeof(gradients);
    check(attune_backward(get(), &args, &gradients));
  }

  void append(attune_append_args args) const {
    args.struct_size = sizeof(args);
    check(attune_append(get(), &args));
  }

  void build_work_list(attune_work_list_args args) const {
    args.struct_size = sizeof(args);
    check(attune_build_work_list(get(), &args));
  }

  void merge(attune_merge_args args) const {
    args.struct_size = sizeof(args);
    check(attune_merge(get(), &args));
  }

  void check_result(void* stream, const void* workspace, int32_t batch) const {
    check(attune_check_result(get(), stream, workspace, batch));
  }

  attune_plan* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<attune_plan, void (*)(attune_plan*)> handle_;
};

class Context {
 public:
  explicit Context(attune_context_desc desc) {
    desc.struct_size = sizeof(desc);
    attune_context* context = nullptr;
    check(attune_context_create(&desc, &context));
    handle_.reset(context);
  }

  static Context from_file(const std::string& device, const std::string& pack_path) {
    attune_context_desc desc = {};
    desc.device = device.c_str();
    desc.pack_path = pack_path.c_str();
    return Context(desc);
  }

  // Context::embedded("hip:0", attune_kernels_pack)
  static Context embedded(const std::string& device, const void* (*pack)(size_t* size_bytes)) {
    attune_context_desc desc = {};
    desc.device = device.c_str();
    desc.pack_data = pack(&desc.pack_bytes);
    return Context(desc);
  }

  void warm_up(void* stream = nullptr) const { check(attune_context_warm_up(get(), stream)); }

  Plan plan(attune_plan_desc desc) const {
    desc.struct_size = sizeof(desc);
    attune_plan* plan = nullptr;
    check(attune_plan_create(get(), &desc, &plan));
    return Plan(plan);
  }

  attune_context* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<attune_context, void (*)(attune_context*)> handle_{nullptr, attune_context_destroy};
};

}  // namespace api
}  // namespace attune

#endif  // ATTUNE_ATTUNE_HPP_
