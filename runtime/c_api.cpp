// The C API: versioned structs in, exceptions turned into statuses.

#include <algorithm>
#include <cstring>
#include <variant>

#include "attune/attune.h"
#include "core/file.h"
#include "runtime/backward_plan.h"
#include "runtime/errors.h"
#include "runtime/plan.h"
#include "runtime/private_api.h"

struct attune_context {
  std::shared_ptr<attune::Context> context;
};

struct attune_plan {
  std::variant<attune::Plan, attune::BackwardPlan> plan;
};

namespace attune {
namespace {

// Each struct's size in its first release. No caller's can be smaller.
template <class Struct>
constexpr size_t kFirstSize = 0;
template <>
constexpr size_t kFirstSize<attune_context_desc> = 48;
template <>
constexpr size_t kFirstSize<attune_plan_desc> = 104;
template <>
constexpr size_t kFirstSize<attune_plan_info> = 48;
template <>
constexpr size_t kFirstSize<attune_launch_args> = 496;
template <>
constexpr size_t kFirstSize<attune_append_args> = 336;
template <>
constexpr size_t kFirstSize<attune_merge_args> = 192;
template <>
constexpr size_t kFirstSize<attune_work_list_args> = 112;
template <>
constexpr size_t kFirstSize<attune_gradients> = 224;

thread_local std::string last_error;

void require_pointer(const auto* pointer, const char* name) {
  if (pointer == nullptr) throw InputError(std::string(name) + " is null");
}

template <class Struct>
void require_size(const Struct* given, const char* name) {
  static_assert(kFirstSize<Struct> > 0 && kFirstSize<Struct> <= sizeof(Struct));
  constexpr size_t kLargestSize = 4096;
  require_pointer(given, name);
  if (given->struct_size < kFirstSize<Struct> || given->struct_size > kLargestSize) {
    throw InputError(std::string(name) + "->struct_size must be the struct's sizeof, not " +
                     std::to_string(given->struct_size));
  }
}

// An older caller's struct is extended with zeros. A newer caller's must use none of its extra fields.
template <class Struct>
Struct current_version(const Struct* given, const char* name) {
  require_size(given, name);
  Struct current{};
  const size_t shared_bytes = std::min(given->struct_size, sizeof(Struct));
  std::memcpy(&current, given, shared_bytes);
  const auto* bytes = reinterpret_cast<const char*>(given);
  if (std::any_of(bytes + shared_bytes, bytes + given->struct_size, [](char byte) { return byte != 0; })) {
    throw InputError(std::string(name) + " sets a field that attune " ATTUNE_VERSION " does not have");
  }
  return current;
}

attune_status fail(attune_status status, const std::exception& error) noexcept {
  try {
    last_error = error.what();
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

// `on_bad_input` is the status of an InputError.
attune_status guarded(attune_status on_bad_input, const auto& work) noexcept {
  try {
    work();
    return ATTUNE_OK;
  } catch (const StatusError& error) {
    return fail(error.status(), error);
  } catch (const InputError& error) {
    return fail(on_bad_input, error);
  } catch (const DeviceError& error) {
    return fail(ATTUNE_DEVICE_ERROR, error);
  } catch (const std::exception& error) {
    return fail(ATTUNE_INTERNAL_ERROR, error);
  }
}

const Plan& forward(const attune_plan* plan) {
  require_pointer(plan, "plan");
  require(std::holds_alternative<Plan>(plan->plan), "the plan",
          "has ATTUNE_OPTION_BACKWARD, so only attune_backward can launch it");
  return std::get<Plan>(plan->plan);
}

Pack read_pack(const attune_context_desc& desc) {
  const std::string bytes = desc.pack_path != nullptr
                                ? read_file(desc.pack_path)
                                : std::string(static_cast<const char*>(desc.pack_data), desc.pack_bytes);
  try {
    Pack pack = parse_pack(bytes);
    for (const Kernel& kernel : pack.kernels) {
      for (const auto& [role, entry] : kernel.entries) validate_code(kernel.arch, entry.code);
    }
    return pack;
  } catch (const InputError& error) {
    if (desc.pack_path == nullptr) throw;
    throw InputError(std::string(desc.pack_path) + ": " + error.what());
  }
}

}  // namespace
}  // namespace attune

using namespace attune;

const char* attune_last_error(void) { return last_error.c_str(); }

const char* attune_version(void) { return ATTUNE_VERSION; }

bool attune::makes_work_list(const attune_plan* plan, int32_t batch, const attune_sequences& queries) {
  return forward(plan).makes_list(batch, queries);
}

bool attune::appends_by_slot(const attune_plan* plan) { return forward(plan).takes_slots(); }

attune_status attune_device_arch(const char* device, const char** arch) {
  const attune_status status = guarded(ATTUNE_INVALID_ARGUMENT, [&] {
    require_pointer(device, "device");
    require_pointer(arch, "arch");
  });
  if (status != ATTUNE_OK) return status;
  return guarded(ATTUNE_NO_DEVICE, [&] {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
    *arch = enum_names(Arch{})[static_cast<size_t>(open_device(device)->info().arch)].data();
  });
}

attune_status attune_context_create(const attune_context_desc* desc, attune_context** context) {
  attune_context_desc current{};
  Pack pack;
  attune_status status = guarded(ATTUNE_INVALID_ARGUMENT, [&] {
    require_pointer(context, "context");
    *context = nullptr;
    current = current_version(desc, "desc");
    require_pointer(current.device, "device");
    if ((current.pack_path == nullptr) == (current.pack_data == nullptr)) {
      throw InputError("give one of pack_path and pack_data");
    }
    require(current.pack_data != nullptr || current.pack_bytes == 0, "pack_bytes",
            "has no meaning with pack_path");
  });
  if (status == ATTUNE_OK) status = guarded(ATTUNE_INVALID_PACK, [&] { pack = read_pack(current); });
  if (status != ATTUNE_OK) return status;
  return guarded(ATTUNE_NO_DEVICE, [&] {
    *context = new attune_context{std::make_shared<Context>(std::move(pack), current.device, current.stream)};
  });
}

void attune_context_destroy(attune_context* context) { delete context; }

attune_status attune_context_warm_up(attune_context* context, void* stream) {
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] {
    require_pointer(context, "context");
    context->context->load_all(stream);
  });
}

attune_status attune_plan_create(attune_context* context, const attune_plan_desc* desc, attune_plan** plan) {
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] {
    require_pointer(plan, "plan");
    *plan = nullptr;
    require_pointer(context, "context");
    const attune_plan_desc current = current_version(desc, "desc");
    *plan = (current.options & ATTUNE_OPTION_BACKWARD) != 0
                ? new attune_plan{BackwardPlan(context->context, current)}
                : new attune_plan{Plan(context->context, current)};
  });
}

void attune_plan_destroy(attune_plan* plan) { delete plan; }

attune_status attune_problem_name(const attune_plan_desc* desc, const char** name) {
  thread_local std::string last_name;
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] {
    require_pointer(name, "name");
    last_name = to_string(Description(current_version(desc, "desc")).kernel_problem());
    *name = last_name.c_str();
  });
}

attune_status attune_plan_get_info(const attune_plan* plan, attune_plan_info* info) {
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] {
    require_pointer(plan, "plan");
    require_size(info, "info");
    attune_plan_info current = std::visit([](const auto& either) { return either.info(); }, plan->plan);
    current.struct_size = info->struct_size;
    std::memset(info, 0, current.struct_size);
    std::memcpy(info, &current, std::min(current.struct_size, sizeof(current)));
  });
}

attune_status attune_launch(const attune_plan* plan, const attune_launch_args* args) {
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] { forward(plan).launch(current_version(args, "args")); });
}

attune_status attune_backward(const attune_plan* plan, const attune_launch_args* args,
                              const attune_gradients* gradients) {
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] {
    require_pointer(plan, "plan");
    require(std::holds_alternative<BackwardPlan>(plan->plan), "the plan", "lacks ATTUNE_OPTION_BACKWARD");
    std::get<BackwardPlan>(plan->plan)
        .launch(current_version(args, "args"), current_version(gradients, "gradients"));
  });
}

attune_status attune_build_work_list(const attune_plan* plan, const attune_work_list_args* args) {
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] { forward(plan).build_list(current_version(args, "args")); });
}

attune_status attune_append(const attune_plan* plan, const attune_append_args* args) {
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] { forward(plan).append(current_version(args, "args")); });
}

attune_status attune_merge(const attune_plan* plan, const attune_merge_args* args) {
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] { forward(plan).merge(current_version(args, "args")); });
}

attune_status attune_check_result(const attune_plan* plan, void* stream, const void* workspace,
                                  int32_t batch) {
  return guarded(ATTUNE_INVALID_ARGUMENT, [&] {
    require_pointer(plan, "plan");
    std::visit([&](const auto& either) { either.check_result(stream, workspace, batch); }, plan->plan);
  });
}
