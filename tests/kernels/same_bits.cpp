#include "same_bits.h"

#include <catch2/catch.hpp>

#include <cstdlib>
#include <set>
#include <sstream>

#include "core/digest.h"
#include "core/file.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/invariance.h"

namespace attune {
namespace {

// It owes nothing to the makers of other cases, which may change while the contract does not.
Inputs golden_subject(const Problem& problem, Lengths lengths) {
  Inputs subject(problem, 4, 1, {lengths});
  subject.scalars.softcap = 30;
  subject.scalars.dropout = 0.1F;
  subject.dropout_seed = {5, 6};
  Dice dice(1);
  const auto fill = [&](std::span<float> values, DataType dtype) {
    for (float& value : values) value = round_to(dtype, dice.between(-2048, 2048) / 1024.0F);
  };
  for (const auto& [sequence, position, head] : subject.rows()) {
    fill(subject.q(sequence, position, head), problem.dtype);
    fill(subject.bias(sequence, position, head), problem.dtype);
    subject.alibi_slopes(sequence, head) = 0.001F * head;
    subject.sinks[head] = 1.5F * head;
  }
  for (int key = 0; key < subject.shape().seqlen_kv; ++key) {
    fill(subject.k(0, key, 0), problem.kv_dtype());
    fill(subject.v(0, key, 0), problem.kv_dtype());
  }
  subject.round_to_records();
  if (is_fp8(problem.kv_dtype())) subject.k_descale(0, 0) = subject.v_descale(0, 0) = 0.9F;
  // These are made up, since the reference's may differ in a last bit from one host to another.
  for (const Row& row : problem.backward() ? subject.rows() : std::vector<Row>()) {
    const auto given = subject.upstream(row);
    fill(given.o, problem.dtype);
    fill(given.d_o, problem.dtype);
    given.lse = dice.between(5 * 256, 8 * 256) / 256.0F;
    given.d_lse = dice.between(-512, 512) / 256.0F;
  }
  cancel_channels(subject);
  return subject;
}

std::string digest_of(const Standard& standard) {
  std::ostringstream text;
  text << std::hexfloat;
  for (const auto& [row, result] : standard.results()) {
    for (double channel : result.o) text << channel << ' ';
    text << result.lse << '\n';
  }
  for (const auto& [gradient, rows] : standard.gradients()) {
    for (const auto& [row, channels] : rows) {
      for (double channel : channels) text << channel << ' ';
    }
  }
  return digest(text.str()).substr(0, 16);
}

}  // namespace

void expect_none(const std::optional<std::string>& difference) {
  INFO(difference.value_or(""));
  CHECK_FALSE(difference);
}

std::vector<std::string> differences_at(const Gpu& gpu, std::span<const Kernel> family,
                                        const std::vector<int>& edges, size_t most) {
  std::vector<std::string> differences;
  size_t turn = edges.front();
  for (uint64_t seed : seeds_for(gpu, family.front(), 1)) {
    for (int edge : edges) {
      std::vector<Kernel> kernels;
      while (kernels.size() < std::min(most, family.size()))
        kernels.push_back(family[turn++ % family.size()]);
      Dice dice(seed + edge);
      if (auto found = find_difference(gpu, kernels, edge + dice.pick({-1, 0, 1, 2, 2}), dice.seed())) {
        differences.push_back(*found);
      }
    }
  }
  return differences;
}

void expect_same_bits(const std::vector<int>& edges, size_t most_when_simulated) {
  for_each_family(is_invariant, [&](const Gpu& gpu, std::span<const Kernel> family) {
    const size_t most = gpu.info().simulated ? most_when_simulated : SIZE_MAX;
    CHECK_THAT(differences_at(gpu, family, edges, most), Catch::Equals(std::vector<std::string>{}));
  });
}

void expect_golden_digests(const Golden& golden) {
  const std::string path = ATTUNE_SOURCE_DIR "/tests/kernels/" + golden.file;
  std::string lines = "# A contract, its arithmetic, and digests of its results. Changed bits mean a new " +
                      golden.version + ".\n# Then rewrite this file: ATTUNE_UPDATE_DIGESTS=1 build/bin/" +
                      golden.binary + " '[golden]'\n";
  std::set<Arch> arches;
  const bool update = std::getenv("ATTUNE_UPDATE_DIGESTS") != nullptr;
  for_each_family(is_invariant, [&](const Gpu& gpu, std::span<const Kernel> family) {
    const Kernel& kernel = *std::ranges::find_if(family, golden.kernel);
    const Problem arithmetic = arithmetic_of(kernel.problem);
    std::string line = kernel.contract + " " + to_string(arithmetic);
    for (Lengths lengths : golden.lengths)
      line += " " + digest_of(Standard(gpu, kernel, golden_subject(arithmetic, lengths)));
    line += "\n";
    if (!update) CHECK_THAT(read_file(path), Catch::Contains(line));
    lines += line;
    arches.insert(kernel.arch);
  });
  if (!update) return;
  // Those of an architecture that did not run stay.
  std::istringstream old_lines(read_file(path));
  for (std::string line; std::getline(old_lines, line);) {
    const bool ran = std::ranges::any_of(
        arches, [&](Arch arch) { return line.find(to_string(arch)) != std::string::npos; });
    if (!ran && !line.starts_with('#')) lines += line + "\n";
  }
  write_file(path, lines);
}

}  // namespace attune
