// What a backward call chooses beyond the forward call's Placement.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "core/backward_geometry.h"
#include "tuner/verify/placement.h"

namespace attune {

// The axes along which dO has one value, and a stride of 0. Tokens are those of the whole batch.
enum class Repeats { kNothing, kHeads, kTokens, kAll };

constexpr std::array<std::string_view, 4> enum_names(Repeats) {
  return {"nothing", "heads", "tokens", "all"};
}

inline bool repeats_heads(Repeats repeats) { return repeats == Repeats::kHeads || repeats == Repeats::kAll; }
inline bool repeats_tokens(Repeats repeats) {
  return repeats == Repeats::kTokens || repeats == Repeats::kAll;
}

inline constexpr int kAllRoom = -1;

struct GradientCall {
  Strides strides = Strides::kDense;  // Of dO and of the gradients.
  Repeats d_o_repeats = Repeats::kNothing;
  bool d_lse = false;            // Whether make_inputs draws one.
  bool optional_outputs = true;  // Delta, and dSinks and dBias where the Problem has them.
  Spilling spilling = Spilling::kIfPossible;
  // The workspace holds the partial results and this many spilled tiles for each chain. With 0 it is the
  // least that a call may bring.
  int room_tiles = kAllRoom;
};

inline std::string to_string(const GradientCall& call) {
  std::string text = to_string(call.strides) + " gradients";
  if (call.d_o_repeats != Repeats::kNothing) text += ", dO repeats " + to_string(call.d_o_repeats);
  if (call.d_lse) text += ", dLSE";
  if (!call.optional_outputs) text += ", no optional outputs";
  if (call.spilling == Spilling::kNever) text += ", no spilling";
  if (call.room_tiles != kAllRoom) text += ", room for " + std::to_string(call.room_tiles) + " tiles";
  return text;
}

}  // namespace attune
