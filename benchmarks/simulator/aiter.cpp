#include "benchmarks/simulator/aiter.h"

#include <algorithm>
#include <numbers>
#include <numeric>
#include <random>
#include <sstream>
#include <stdexcept>

namespace attune::sim::harness {
namespace {

// Each argument of these kernels has a slot of its own.
constexpr size_t kSlotBytes = 16;
constexpr int kQueryTile = 256;
constexpr int kPageKeys = 16;
constexpr void* kNull = nullptr;

int pages_per_sequence(const AttentionShape& shape) { return (shape.seqlen_kv + kPageKeys - 1) / kPageKeys; }

size_t paged_elements(const AttentionShape& shape) {
  return size_t{kPageKeys} * shape.batch * pages_per_sequence(shape) * shape.heads_kv * shape.head_dim;
}

std::vector<int> page_table(const AttentionShape& shape) {
  std::vector<int> pages(shape.batch * pages_per_sequence(shape));
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937(pages.size()));
  return pages;
}

// In a page, a head's K is [channel / 8, key, channel % 8], and its V is [key / 8, channel, key % 8].
std::vector<double> paged(const std::vector<double>& dense, const AttentionShape& shape, bool is_key) {
  const std::vector<int> pages = page_table(shape);
  std::vector<double> result(paged_elements(shape));
  for (size_t i = 0; i < dense.size(); ++i) {
    const size_t channel = i % shape.head_dim;
    const size_t head = i / shape.head_dim % shape.heads_kv;
    const size_t token = i / shape.head_dim / shape.heads_kv;
    const size_t position = token % shape.seqlen_kv;
    const size_t page = pages[token / shape.seqlen_kv * pages_per_sequence(shape) + position / kPageKeys];
    const size_t key = position % kPageKeys;
    const size_t within = is_key ? (channel / 8 * kPageKeys + key) * 8 + channel % 8
                                 : (key / 8 * shape.head_dim + channel) * 8 + key % 8;
    result[(page * shape.heads_kv + head) * kPageKeys * shape.head_dim + within] = dense[i];
  }
  return result;
}

// AITER lists each code object beside its kernel's mangled name.
std::string kernel_name(const std::filesystem::path& table, const std::string& file) {
  std::istringstream lines(read_file(table));
  for (std::string line; std::getline(lines, line);) {
    const size_t name = line.find("_ZN");
    if (line.find("," + file) != std::string::npos && name != std::string::npos)
      return line.substr(name, line.find(',', name) - name);
  }
  throw std::runtime_error(table.string() + " does not list " + file);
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

const Function& Aiter::function(Kernel kernel, bool causal) {
  const bool is_gfx942 = arch_of(chip_) == "gfx942";
  const std::filesystem::path root = checkout_ / "hsa" / arch_of(chip_);
  std::filesystem::path table = root / "pa/pa_asm.csv";
  std::filesystem::path file = root / "pa/pa_bf16_noquant_gqa8_1tg_4w.co";
  if (kernel != Kernel::decode_bf16) {
    const bool is_bf16 = kernel == Kernel::forward_bf16;
    table = root / "fmha_v3_fwd/fmha_fwd.csv";
    file = root / "fmha_v3_fwd" / (is_gfx942 ? "MI300" : "") /
           (std::string(is_bf16 ? "fwd_hd128_bf16" : "fwd_hd128_fp8") + (causal ? "_causal" : "") +
            (is_bf16 && is_gfx942 ? "_rtna.co" : ".co"));
  }
  if (!functions_.contains(file))
    functions_.try_emplace(file, read_file(file), kernel_name(table, file.filename()));
  return functions_.at(file);
}

// The arguments are those of AITER's csrc/cpp_itfs/mha_fwd.cu and csrc/py_itfs_cu/asm_pa.cu. Strides are in
// bytes.
void Aiter::launch(Kernel kernel, const AttentionShape& shape, const Tensors& tensors) {
  const uint32_t batch = shape.batch;
  const uint32_t head = size_of(input_type(kernel)) * shape.head_dim;
  const uint32_t q_row = head * shape.heads_q;
  const uint32_t kv_row = head * shape.heads_kv;
  const int group_size = shape.heads_q / shape.heads_kv;
  Arguments arguments(kSlotBytes);
  arguments.add(tensors.o, tensors.q, tensors.k, tensors.v);

  if (kernel == Kernel::decode_bf16) {
    const Buffer pages(page_table(shape));
    const Buffer lengths(std::vector<int>(batch, shape.seqlen_kv));
    arguments.add(pages, lengths, kNull, kNull, shape.scale() * std::numbers::log2e_v<float>);
    arguments.add(pages_per_sequence(shape), shape.heads_kv, q_row, kPageKeys * kv_row, kPageKeys * head);
    arguments.add(0, group_size, kNull);
    function(kernel, false).launch({static_cast<uint32_t>(shape.heads_kv), batch, 1}, 256, arguments);
    return;
  }

  const Buffer descale(std::vector<float>{1});
  const uint32_t o_head = 2 * shape.head_dim;
  const uint32_t o_row = o_head * shape.heads_q;
  const int tuning = shape.causal && (shape.heads_q % 8 != 0 || shape.seqlen_q > 16384) ? 3 : 5;
  const int writes_lse = 0;
  arguments.add(kNull, shape.scale(), shape.seqlen_q, q_row, kQueryTile * q_row, head,
                shape.seqlen_q * q_row);
  arguments.add(group_size, kv_row, head, shape.seqlen_kv * kv_row, tuning, writes_lse);
  arguments.add(shape.seqlen_kv, shape.head_dim, shape.head_dim, shape.heads_q);
  arguments.add(kv_row, head, shape.seqlen_kv * kv_row, o_row, o_head, shape.seqlen_q * o_row);
  arguments.add(kNull, kNull, 0, kNull, kNull, descale, descale, descale, 0, 0, 0, 0, 0, 0);
  // A causal workgroup takes one tile from each end.
  const uint32_t tiles = (shape.seqlen_q + kQueryTile - 1) / kQueryTile;
  function(kernel, shape.causal)
      .launch({shape.causal ? (tiles + 1) / 2 : tiles, static_cast<uint32_t>(shape.heads_q), batch}, 512,
              arguments);
}

Type Aiter::input_type(Kernel kernel) const {
  if (kernel != Kernel::forward_fp8) return Type::bf16;
  return arch_of(chip_) == "gfx942" ? Type::e4m3_fnuz : Type::e4m3;
}

}  // namespace attune::sim::harness
