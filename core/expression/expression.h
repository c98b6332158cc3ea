#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

#include "core/expression/graph.h"

namespace attune {

// A score or mask function, or none. Each is stored once for the life of the process, so this is a plain
// handle, and what it returns stays valid.
class Expression {
 public:
  constexpr Expression() = default;
  // Empty text gives none. Throws InputError, which begins with `what` and says where the fault is.
  static Expression parse(std::string_view text, std::string_view what);
  // Throws InputError if the graph, or its text, is past a limit.
  static Expression of(const expr::Graph& graph);

  constexpr explicit operator bool() const { return stored_ != nullptr; }
  // Both are empty for none. The text is canonical, has no spaces, and parses to the same graph.
  const expr::Graph& graph() const;
  const std::string& text() const;
  bool uses(expr::Op op) const;

  bool operator==(const Expression& other) const { return text() == other.text(); }
  std::strong_ordering operator<=>(const Expression& other) const { return text() <=> other.text(); }

 private:
  struct Stored;
  const Stored* stored_ = nullptr;
};

inline std::string to_string(const Expression& expression) { return expression.text(); }

// What a call must give to a Problem's two functions.
struct Captures {
  struct Tensor {
    expr::Element element;
    int rank;

    bool operator==(const Tensor&) const = default;
  };

  std::array<std::optional<Tensor>, expr::kMaxTensors> tensors;
  std::array<bool, expr::kMaxScalars> floats{}, ints{};
};

// Throws InputError if one tensor is read with two element types or ranks.
Captures captures_of(const Expression& score_mod, const Expression& mask_mod);

}  // namespace attune
