// The ways in which an engine or a trainer may present one sequence to a kernel.
#pragma once

#include <string>
#include <vector>

#include "tuner/verify/gradient_batch.h"

namespace attune {

// One sequence of the batch: some of the subject's queries with the keys so far, as a step of decode or of
// chunked prefill has them.
struct Piece {
  int first_query = 0;
  int end_query = 0;
  // Keys that the key mask hides. They come with queries of their own where the others' places need that,
  // and where dropout or the backward pass takes as many queries as keys to be padded alike.
  int left_padding = 0;
  int right_padding = 0;
  std::optional<Lengths> stranger;  // If set, this is another sequence, and the rest has no meaning.
};

struct Presentation {
  std::vector<Piece> pieces;
  // A tensor-parallel rank's query heads: whole groups, or part of one. 0 is all of them.
  int first_head = 0;
  int heads = 0;
  Placement placement;
  int splits = 1;
  bool by_groups = false;  // Declares so many keys that the splits' partial results are groups of segments.
  Dispatch dispatch = Dispatch::kEager;
  std::optional<GradientCall> gradients;  // For a backward kernel, which otherwise gets the default.
};

std::string to_string(const Presentation& presentation);

// Whether a piece may begin after the subject's first query, or end before its last.
bool can_drop_first_queries(const Problem& problem);
bool can_drop_last_queries(const Problem& problem);

// Whether left padding keeps the places of the subject's queries, as the masks and `problem` count them.
bool can_pad_left(const Problem& problem, const Inputs& subject);

// Whether the Problem's functions would tell the difference.
bool can_pad_right(const Problem& problem);
bool can_move_in_batch(const Problem& problem);
bool can_shard_heads(const Problem& problem);

Presentation whole(const Inputs& subject);

// Each piece's results, under the subject's own rows. The kernel's Problem has the subject's arithmetic, and
// a key mask if the subject or the padding needs one. Its block map, if any, hides just what the mask hides.
std::vector<Results> present(const Gpu& gpu, const Kernel& kernel, const Inputs& subject,
                             const Presentation& presentation);
// The same for dQ, dK and dV. Each piece is the whole subject, and the padding's dO is 0.
std::vector<Gradients> present_backward(const Gpu& gpu, const Kernel& kernel, const Inputs& subject,
                                        const Presentation& presentation);

}  // namespace attune
