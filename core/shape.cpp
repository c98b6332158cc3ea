#include "core/shape.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/fields.h"

namespace attune {
namespace {

constexpr std::array kFields = {
    field<Shape, &Shape::batch>("batch"),
    field<Shape, &Shape::heads_q>("heads_q"),
    field<Shape, &Shape::heads_kv>("heads_kv"),
    field<Shape, &Shape::seqlen_q>("seqlen_q"),
    field<Shape, &Shape::seqlen_kv>("seqlen_kv"),
    Field<Shape>{
        "length_mix", Written::kUnlessDefault, [](const Shape& shape) { return to_string(shape.mix); },
        [](Shape& shape, std::string_view text, std::string_view) { shape.mix = parse_lengths(text); }},
};

void require_range(std::string_view name, int64_t value, int least, int most) {
  if (value >= least && value <= most) return;
  throw InputError(std::string(name) + " must be from " + std::to_string(least) + " to " +
                   std::to_string(most) + ", not " + std::to_string(value));
}

}  // namespace

std::vector<Lengths> Shape::lengths() const {
  return is_mixed() ? mix : std::vector<Lengths>(batch, {seqlen_q, seqlen_kv});
}

int64_t Shape::tokens_q() const {
  int64_t tokens = is_mixed() ? 0 : int64_t{batch} * seqlen_q;
  for (const Lengths& lengths : mix) tokens += lengths.q;
  return tokens;
}

int64_t Shape::tokens_kv() const {
  int64_t tokens = is_mixed() ? 0 : int64_t{batch} * seqlen_kv;
  for (const Lengths& lengths : mix) tokens += lengths.kv;
  return tokens;
}

Shape with_lengths(const Shape& heads, std::vector<Lengths> lengths) {
  Shape shape{static_cast<int>(lengths.size()), heads.heads_q, heads.heads_kv, 0, 0};
  for (const auto [q, kv] : lengths) {
    shape.seqlen_q = std::max(shape.seqlen_q, q);
    shape.seqlen_kv = std::max(shape.seqlen_kv, kv);
  }
  if (std::ranges::count(lengths, Lengths{shape.seqlen_q, shape.seqlen_kv}) < shape.batch)
    shape.mix = std::move(lengths);
  return shape;
}

std::string to_string(const std::vector<Lengths>& mix) {
  std::string text;
  for (auto run = mix.begin(); run != mix.end();) {
    const auto end = std::find_if(run, mix.end(), [&](const Lengths& other) { return other != *run; });
    text += (text.empty() ? "" : "+") + std::to_string(run->q) + "x" + std::to_string(run->kv);
    if (end - run > 1) text += "*" + std::to_string(end - run);
    run = end;
  }
  return text;
}

std::vector<Lengths> parse_lengths(std::string_view text) {
  std::vector<Lengths> mix;
  while (!text.empty()) {
    const std::string_view run = text.substr(0, text.find_first_of("+ "));
    text.remove_prefix(std::min(text.size(), run.size() + 1));
    if (run.empty()) continue;
    const size_t by = run.find('x'), times = run.find('*');
    if (by == std::string_view::npos || times < by) {
      throw InputError("length_mix takes QUERIESxKEYS or QUERIESxKEYS*COUNT, not '" +
                       std::string(run.substr(0, 60)) + "'");
    }
    const Lengths lengths{
        parse_value<int>(run.substr(0, by), "a number of queries in length_mix"),
        parse_value<int>(run.substr(by + 1, times - by - 1), "a number of keys in length_mix")};
    const int count = times == std::string_view::npos
                          ? 1
                          : parse_value<int>(run.substr(times + 1), "a count in length_mix");
    require_range("a number of queries in length_mix", lengths.q, 0, kMaxSeqlen);
    require_range("a number of keys in length_mix", lengths.kv, 0, kMaxSeqlen);
    require_range("a count in length_mix", count, 1, kMaxMixedBatch);
    require_range("the number of sequences in length_mix", std::ssize(mix) + count, 1, kMaxMixedBatch);
    mix.insert(mix.end(), count, lengths);
  }
  return mix;
}

std::string to_string(const Shape& shape) { return format_fields<Shape>(kFields, shape); }

Shape parse_shape(std::string_view text) {
  Shape shape = parse_fields<Shape>(kFields, text);
  const auto gives = [&](std::string_view key) {
    return text.find(std::string(key) + "=") != std::string_view::npos;
  };
  if (shape.is_mixed()) {
    // The other sizes follow from the lengths, and may be left out.
    const Shape whole = with_lengths(shape, shape.mix);
    for (const auto& field : kFields) {
      if (field.written == Written::kAlways && gives(field.key) && field.format(shape) != field.format(whole))
        throw InputError(std::string(field.key) + " is " + field.format(shape) + ", but length_mix gives " +
                         field.format(whole));
    }
    shape = whole;
  }
  validate(shape);
  for (const auto& field : kFields) {
    if (!gives(field.key) &&
        (field.key.starts_with("heads") || (field.written == Written::kAlways && !gives("length_mix"))))
      throw InputError("the shape '" + std::string(text) + "' lacks " + std::string(field.key));
  }
  return shape;
}

std::string mix_summary(const Shape& shape) {
  if (!shape.is_mixed()) return {};
  return std::to_string(shape.tokens_q()) + " queries, " + std::to_string(shape.tokens_kv()) + " keys";
}

std::string summary(const Shape& shape) {
  return to_string(Shape{shape.batch, shape.heads_q, shape.heads_kv, shape.seqlen_q, shape.seqlen_kv}) +
         (shape.is_mixed() ? " (a mix of " + mix_summary(shape) + ")" : "");
}

void validate(const Shape& shape) {
  require_range("batch", shape.batch, 0, kMaxBatch);
  require_range("heads_q", shape.heads_q, 1, kMaxHeads);
  require_range("heads_kv", shape.heads_kv, 1, kMaxHeads);
  require_range("seqlen_q", shape.seqlen_q, 0, kMaxSeqlen);
  require_range("seqlen_kv", shape.seqlen_kv, 0, kMaxSeqlen);
  if (shape.heads_q % shape.heads_kv != 0) {
    throw InputError(std::to_string(shape.heads_q) + " query heads do not divide among " +
                     std::to_string(shape.heads_kv) + " KV heads");
  }
  // Kernels number the rows of a KV head in 32 bits.
  require_range("seqlen_q times the query heads of one KV head", int64_t{shape.seqlen_q} * shape.group_size(),
                0, kMaxSeqlen);
}

}  // namespace attune
