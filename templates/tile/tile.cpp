#include "templates/tile/tile.h"

#include <span>

namespace attune::inline kernel_parts {

Tile Tile::zeros(Builder& b, const MatrixLayout& layout, int rows, int columns) {
  return {layout, ir::kF32,
          Registers(rows / layout.rows_at_once, Values(columns / layout.lanes_per_row, b.f32(0)))};
}

Vars::Vars(const Values& initial, int width, ir::Site site) : width_(width) {
  for (size_t first = 0; first < initial.size(); first += width)
    parts_.emplace_back(concat(std::span(initial).subspan(first, width), site), site);
}

Values Vars::get(ir::Site site) const {
  Values all;
  for (const Var& part : parts_) {
    const Values elements = width_ == 1 ? Values{part.get(site)} : part.get(site).elements(site);
    all.insert(all.end(), elements.begin(), elements.end());
  }
  return all;
}

void Vars::set(const Values& values, ir::Site site) {
  for (size_t part = 0; part < parts_.size(); ++part)
    parts_[part].set(concat(std::span(values).subspan(part * width_, width_), site), site);
}

TileVar::TileVar(const Tile& initial, int width, ir::Site site)
    : layout_(initial.layout), type_(initial.type) {
  for (const Values& row : initial.registers) rows_.emplace_back(row, width, site);
}

Tile TileVar::get(ir::Site site) const {
  Tile tile{layout_, type_};
  for (const Vars& row : rows_) tile.registers.push_back(row.get(site));
  return tile;
}

void TileVar::set(const Tile& tile, ir::Site site) {
  require(tile.layout == layout_ && tile.type == type_, "a variable keeps its layout and type", site);
  for (size_t row = 0; row < rows_.size(); ++row) rows_[row].set(tile[row], site);
}

}  // namespace attune::inline kernel_parts
