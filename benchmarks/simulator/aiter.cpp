#include "benchmarks/simulator/aiter.h"

namespace attune::sim::harness {
namespace {

size_t paged_elements(const AttentionShape& shape) {
  return aiter_page_table(shape).size() * kAiterPageKeys * shape.heads_kv * shape.head_dim;
}

uint64_t address_of(const Buffer& buffer) { return reinterpret_cast<uint64_t>(buffer.pointer()); }

// In a page, a head's K is [channel / 8, key, channel % 8], and its V is [key / 8, channel, key % 8].
std::vector<double> paged(const std::vector<double>& dense, const AttentionShape& shape, bool is_key) {
  const std::vector<int> pages = aiter_page_table(shape);
  std::vector<double> result(paged_elements(shape));
  for (size_t i = 0; i < dense.size(); ++i) {
    const size_t channel = i % shape.head_dim;
    const size_t head = i / shape.head_dim % shape.heads_kv;
    const size_t token = i / shape.head_dim / shape.heads_kv;
    const size_t position = token % shape.seqlen_kv;
    const size_t page =
        pages[token / shape.seqlen_kv * (pages.size() / shape.batch) + position / kAiterPageKeys];
    const size_t key = position % kAiterPageKeys;
    const size_t within = is_key ? (channel / 8 * kAiterPageKeys + key) * 8 + channel % 8
                                 : (key / 8 * shape.head_dim + channel) * 8 + key % 8;
    result[(page * shape.heads_kv + head) * kAiterPageKeys * shape.head_dim + within] = dense[i];
  }
  return result;
}

}  // namespace

Aiter::Aiter(std::filesystem::path checkout, std::string chip)
    : checkout_(std::move(checkout)), chip_(std::move(chip)) {}

double Aiter::estimate_us(Kernel kernel, const AttentionShape& shape, attune_sim_mode mode) {
  const size_t kv_bytes = size_of(input_type(kernel)) * paged_elements(shape);
  const Tensors tensors{Buffer(size_of(input_type(kernel)) * shape.q_elements()), Buffer(kv_bytes),
                        Buffer(kv_bytes), Buffer(2 * shape.q_elements())};
  return harness::estimate_us([&] { launch(kernel, shape, tensors); }, mode);
}

double Aiter::error(Kernel kernel, const AttentionShape& shape) {
  const Attention attention(shape, input_type(kernel));
  const Tensors tensors = upload(kernel, shape, attention);
  launch(kernel, shape, tensors);
  return relative_error(decode(Type::bf16, tensors.o.read<uint8_t>()), attention.o);
}

Aiter::Tensors Aiter::upload(Kernel kernel, const AttentionShape& shape, const Attention& attention) const {
  const Type type = input_type(kernel);
  const bool is_paged = kernel == Kernel::decode_bf16;
  return {Buffer(encode(type, attention.q)),
          Buffer(encode(type, is_paged ? paged(attention.k, shape, true) : attention.k)),
          Buffer(encode(type, is_paged ? paged(attention.v, shape, false) : attention.v)),
          Buffer(2 * shape.q_elements())};
}

void Aiter::launch(Kernel kernel, const AttentionShape& shape, const Tensors& tensors) {
  const Buffer pages(aiter_page_table(shape));
  const Buffer lengths(std::vector<int>(shape.batch, shape.seqlen_kv));
  const Buffer descale(std::vector<float>{1});
  const AiterLaunch launch =
      aiter_launch(checkout_, arch_of(chip_), kernel, shape,
                   {address_of(tensors.q), address_of(tensors.k), address_of(tensors.v),
                    address_of(tensors.o), address_of(pages), address_of(lengths), address_of(descale)});
  if (!functions_.contains(launch.entry))
    functions_.try_emplace(launch.entry, read_file(launch.code_object), launch.entry);
  functions_.at(launch.entry).launch(launch.grid, launch.threads, launch.arguments);
}

Type Aiter::input_type(Kernel kernel) const {
  if (kernel != Kernel::forward_fp8) return Type::bf16;
  return arch_of(chip_) == "gfx942" ? Type::e4m3_fnuz : Type::e4m3;
}

}  // namespace attune::sim::harness
