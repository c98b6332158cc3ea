#include "tuner/replay/replay.h"

#include <algorithm>

#include "core/pack.h"
#include "runtime/description.h"
#include "tuner/measure/measurer.h"
#include "tuner/toolchain.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/gpu.h"

namespace attune {
namespace {

void require(attune_status status) {
  if (status == ATTUNE_DEVICE_ERROR || status == ATTUNE_INTERNAL_ERROR) throw Error(attune_last_error());
  if (status != ATTUNE_OK) throw InputError(attune_last_error());
}

// The compiler forks, so it must finish before this process opens a driver.
std::string default_pack(const attune_plan_desc& desc, const std::string& device) {
  const auto arch = parse_value<Arch>(probe_device(device).arch, "arch");
  const Description wanted(desc);
  const Problem problem = wanted.kernel_problem();
  if (const auto reason = why_unsupported(arch, problem)) throw InputError(*reason);
  const Toolchain& toolchain = installed_toolchain();
  const std::string name = toolchain.templates_for(problem, wanted.bounds).front();
  return serialize(Pack{.kernels = {default_kernel(toolchain, arch, problem, name)}, .defaults = {0}});
}

attune_plan_desc desc_of(const SavedBatch& batch, int splits) {
  attune_plan_desc desc = plan_desc(batch.problem, batch.bounds);
  if (batch.args.queries.cu_seqlens != nullptr)
    desc.max_tokens_q = static_cast<int32_t>(batch.args.queries.tokens);
  desc.splits = splits;
  if (batch.args.kv.kv_starts != nullptr) desc.options |= ATTUNE_OPTION_KV_STARTS;
  if (batch.has_ids_outside_pool()) desc.options |= ATTUNE_OPTION_CHECK_INDICES;
  return desc;
}

// The batch's arguments, with each input's pointer leading to a copy that `buffers` holds.
Call upload(const Gpu& gpu, const SavedBatch& batch, std::map<const void*, Buffer>& buffers) {
  for (const auto& [name, tensor] : batch.tensors)
    buffers[data_of(&tensor)] = Buffer::holding(gpu, tensor.bytes);
  Call args = batch.args;
  for (const CallField& field : call_fields()) {
    const void* on_host = field.is_array() ? field.get<const void*>(args) : nullptr;
    if (on_host != nullptr) field.set(args, buffers.at(on_host).pointer());
  }
  return args;
}

Buffer output_buffer(const Gpu& gpu, const std::vector<int64_t>& shape, int element_bytes) {
  return {gpu, static_cast<uint64_t>(shape[0] * row_major_stride(shape, 0) * element_bytes)};
}

Tensor download(const Buffer& buffer, const std::string& dtype, std::vector<int64_t> shape) {
  Tensor tensor{dtype, std::move(shape), std::string(buffer.size_bytes(), '\0')};
  buffer.read(0, std::as_writable_bytes(std::span(tensor.bytes)));
  return tensor;
}

}  // namespace

Replay replay(const SavedBatch& batch, const std::string& device, const std::filesystem::path& pack,
              int splits) {
  const attune_plan_desc desc = desc_of(batch, splits);
  const std::string generated = pack.empty() ? default_pack(desc, device) : "";
  const attune_context_desc context_desc{.struct_size = sizeof(attune_context_desc),
                                         .device = device.c_str(),
                                         .pack_path = pack.empty() ? nullptr : pack.c_str(),
                                         .pack_data = pack.empty() ? generated.data() : nullptr,
                                         .pack_bytes = generated.size()};
  attune_context* context = nullptr;
  require(attune_context_create(&context_desc, &context));
  const std::unique_ptr<attune_context, void (*)(attune_context*)> context_owner(context,
                                                                                 attune_context_destroy);
  attune_plan* plan = nullptr;
  require(attune_plan_create(context, &desc, &plan));
  const std::unique_ptr<attune_plan, void (*)(attune_plan*)> plan_owner(plan, attune_plan_destroy);
  attune_plan_info info{.struct_size = sizeof(attune_plan_info)};
  require(attune_plan_get_info(plan, &info));

  const Gpu gpu(device);
  std::map<const void*, Buffer> buffers;
  Call args = upload(gpu, batch, buffers);
  const Buffer o = output_buffer(gpu, batch.o_shape, 2), lse = output_buffer(gpu, batch.lse_shape, 4);
  const Buffer workspace(gpu, info.workspace_bytes);
  args.o.data = o.pointer();
  args.lse = lse.size_bytes() == 0 ? attune_lse{}
                                   : attune_lse{static_cast<float*>(lse.pointer()),
                                                args.lse.batch_stride_bytes, args.lse.head_stride_bytes};
  args.workspace = workspace.pointer();
  args.workspace_bytes = workspace.size_bytes();
  require(attune_launch(plan, &args));
  gpu.synchronize();
  if ((desc.options & ATTUNE_OPTION_CHECK_INDICES) != 0)
    require(attune_check_result(plan, args.stream, args.workspace, args.batch));
  return {{{"o", download(o, output_type_name(batch.problem), batch.o_shape)},
           {"lse", download(lse, "F32", batch.lse_shape)}},
          info.description};
}

Accuracy compare(const SavedBatch& batch, const Tensors& outputs) {
  const Inputs inputs = batch.inputs();
  Results results;
  for (const Row& row : inputs.rows()) {
    RowResult& result = results[row];
    result.lse = value_at<float>(data_of(&outputs.at("lse")), batch.lse_offset_bytes(row));
    const int64_t start = batch.offset_bytes(batch.args.o, row);
    for (int64_t channel = 0; channel < batch.problem.head_dim_v; ++channel) {
      result.o.push_back(decode(batch.problem.output_dtype(),
                                value_at<uint16_t>(data_of(&outputs.at("o")), start + 2 * channel)));
    }
  }
  return compare(inputs, results);
}

}  // namespace attune
