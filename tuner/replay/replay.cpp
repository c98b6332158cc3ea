#include "tuner/replay/replay.h"

#include <algorithm>

#include "core/pack.h"
#include "runtime/description.h"
#include "tuner/measure/measurer.h"
#include "tuner/replay/saved_gradients.h"
#include "tuner/toolchain.h"
#include "tuner/verify/gpu.h"

namespace attune {
namespace {

void require(attune_status status) {
  if (status == ATTUNE_DEVICE_ERROR || status == ATTUNE_INTERNAL_ERROR) throw Error(attune_last_error());
  if (status != ATTUNE_OK) throw InputError(attune_last_error());
}

using ContextOwner = std::unique_ptr<attune_context, void (*)(attune_context*)>;

// The compiler forks, so it must finish before this process opens a driver.
std::string default_pack(std::span<const attune_plan_desc> descs, const std::string& device) {
  const auto arch = parse_value<Arch>(probe_device(device).arch, "arch");
  Pack pack;
  for (const attune_plan_desc& desc : descs) {
    const Description wanted(desc);
    const Problem problem = wanted.kernel_problem();
    if (const auto reason = why_unsupported(arch, problem)) throw InputError(*reason);
    const Toolchain& toolchain = installed_toolchain();
    const std::string name = toolchain.templates_for(problem, wanted.bounds).front();
    pack.defaults.push_back(pack.add(default_kernel(toolchain, arch, problem, name)));
  }
  return serialize(pack);
}

// One for each pass that is to run.
std::vector<attune_plan_desc> descs_of(const SavedBatch& batch, int splits) {
  attune_plan_desc desc = plan_desc(batch.problem, batch.bounds);
  if (batch.args.queries.cu_seqlens != nullptr)
    desc.max_tokens_q = static_cast<int32_t>(batch.args.queries.tokens);
  desc.splits = splits;
  if (batch.args.kv.kv_starts != nullptr) desc.options |= ATTUNE_OPTION_KV_STARTS;
  if (batch.has_ids_outside_pool()) desc.options |= ATTUNE_OPTION_CHECK_INDICES;
  std::vector descs = {desc};
  if (batch.gradients) descs.emplace_back(desc).options |= ATTUNE_OPTION_BACKWARD;
  return descs;
}

ContextOwner open_context(const std::string& device, const std::filesystem::path& pack,
                          const std::string& generated) {
  const attune_context_desc desc{.struct_size = sizeof(attune_context_desc),
                                 .device = device.c_str(),
                                 .pack_path = pack.empty() ? nullptr : pack.c_str(),
                                 .pack_data = pack.empty() ? generated.data() : nullptr,
                                 .pack_bytes = generated.size()};
  attune_context* context = nullptr;
  require(attune_context_create(&desc, &context));
  return {context, attune_context_destroy};
}

struct PassPlan {
  PassPlan(attune_context* context, const attune_plan_desc& desc) {
    attune_plan* created = nullptr;
    require(attune_plan_create(context, &desc, &created));
    plan.reset(created);
    require(attune_plan_get_info(created, &info));
  }

  std::unique_ptr<attune_plan, void (*)(attune_plan*)> plan{nullptr, attune_plan_destroy};
  attune_plan_info info{.struct_size = sizeof(attune_plan_info)};
};

// A batch's tensors on the device, and those that the passes write.
class DeviceTensors {
 public:
  DeviceTensors(const Gpu& gpu, const SavedBatch& batch) : gpu_(gpu) {
    for (const auto& [name, tensor] : batch.tensors)
      inputs_[data_of(&tensor)] = Buffer::holding(gpu, tensor.bytes);
  }

  template <class Element>
  const Element* copy_of(const Element* on_host) const {
    return on_host == nullptr ? nullptr : static_cast<const Element*>(inputs_.at(on_host).pointer());
  }

  // Null if it is empty. `dtype` is F32 or has 16 bits.
  void* add_output(const std::string& name, const std::string& dtype, const std::vector<int64_t>& shape) {
    const uint64_t bytes = shape[0] * row_major_stride(shape, 0) * (dtype == "F32" ? 4 : 2);
    const Output& output = outputs_[name] = {{dtype, shape}, Buffer(gpu_, bytes)};
    return bytes == 0 ? nullptr : output.buffer.pointer();
  }

  Tensors download_outputs() const {
    Tensors tensors;
    for (const auto& [name, output] : outputs_) {
      Tensor& tensor = tensors[name] = output.form;
      tensor.bytes.resize(output.buffer.size_bytes());
      output.buffer.read(0, std::as_writable_bytes(std::span(tensor.bytes)));
    }
    return tensors;
  }

 private:
  struct Output {
    Tensor form;  // With no bytes.
    Buffer buffer;
  };

  const Gpu& gpu_;
  std::map<const void*, Buffer> inputs_;
  std::map<std::string, Output> outputs_;
};

// All but the workspace.
Call place_call(const SavedBatch& batch, DeviceTensors& tensors) {
  Call args = batch.args;
  for (const CallField& field : call_fields()) {
    if (field.is_array()) field.set(args, tensors.copy_of(field.get<const void*>(args)));
  }
  const auto place = [&](auto&... addresses) { ((addresses = tensors.copy_of(addresses)), ...); };
  for (attune_array& tensor : args.captures.tensors) place(tensor.data);
  attune_second_pool& second = args.second_pool;
  place(args.block_map.data, args.page_lists.data, second.k.data, second.slots, second.seq_lens);
  args.o.data = tensors.add_output("o", output_type_name(batch.problem), batch.o_shape);
  args.lse.data = static_cast<float*>(tensors.add_output("lse", "F32", batch.lse_shape));
  if (args.lse.data == nullptr) args.lse = {};
  if (batch.problem.largest_scores) {
    args.largest_scores = args.lse;
    args.largest_scores.data =
        static_cast<float*>(tensors.add_output("largest_scores", "F32", batch.lse_shape));
  }
  return args;
}

// Also sets the call's mask_width, which is the width of dbias.
attune_gradients place_gradients(const SavedBatch& batch, attune_gradients gradients, DeviceTensors& tensors,
                                 Call& args) {
  gradients.d_o.data = tensors.copy_of(gradients.d_o.data);
  gradients.d_lse.data = tensors.copy_of(gradients.d_lse.data);
  const auto gradient_of = [&](const std::string& name, attune_tensor strides) {
    const Tensor& input = batch.tensors.at(name);
    strides.data = tensors.add_output("d" + name, input.dtype, input.shape);
    return strides;
  };
  gradients.d_q = gradient_of("q", args.q);
  gradients.d_k = gradient_of("k", args.kv.k);
  gradients.d_v = gradient_of("v", args.kv.v);
  if (batch.problem.sinks)
    gradients.d_sinks = static_cast<float*>(tensors.add_output("dsinks", "F32", {batch.bounds.heads_q}));
  if (batch.problem.bias == BiasType::kNone) return gradients;

  args.mask_width = batch.bounds.seqlen_kv;
  std::vector<int64_t> shape = batch.lse_shape;
  shape.push_back(args.mask_width);
  if (const void* data = tensors.add_output("dbias", "F32", shape)) {
    gradients.d_bias = dbias_strides(batch);
    gradients.d_bias.data = data;
  }
  return gradients;
}

}  // namespace

Replay replay(const SavedBatch& batch, const std::string& device, const std::filesystem::path& pack,
              int splits) {
  const std::vector<attune_plan_desc> descs = descs_of(batch, splits);
  const std::string generated = pack.empty() ? default_pack(descs, device) : "";
  const ContextOwner context = open_context(device, pack, generated);
  std::vector<PassPlan> passes;
  passes.reserve(descs.size());
  for (const attune_plan_desc& desc : descs) passes.emplace_back(context.get(), desc);
  const PassPlan &forward = passes.front(), &last = passes.back();

  const Gpu gpu(device);
  DeviceTensors tensors(gpu, batch);
  Call args = place_call(batch, tensors);
  const Buffer workspace(gpu, std::max(forward.info.workspace_bytes, last.info.workspace_bytes));
  args.workspace = workspace.pointer();
  args.workspace_bytes = workspace.size_bytes();
  require(attune_launch(forward.plan.get(), &args));
  gpu.synchronize();
  if ((descs.front().options & ATTUNE_OPTION_CHECK_INDICES) != 0)
    require(attune_check_result(forward.plan.get(), args.stream, args.workspace, args.batch));
  if (!batch.gradients) return {tensors.download_outputs(), forward.info.description};

  const attune_gradients gradients = place_gradients(batch, *batch.gradients, tensors, args);
  require(attune_backward(last.plan.get(), &args, &gradients));
  gpu.synchronize();
  Replay result{tensors.download_outputs(), forward.info.description, last.info.description};
  if (batch.problem.bias != BiasType::kNone) {
    result.dbias_by_row = std::move(result.outputs.at("dbias"));
    result.outputs.at("dbias") = summed_bias_gradient(batch, result.dbias_by_row);
  }
  return result;
}

}  // namespace attune
