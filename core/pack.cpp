#include "core/pack.h"

#include <algorithm>

#include "core/launch_geometry.h"
#include "core/pack_container.h"
#include "core/work_list.h"

namespace attune {
namespace {

constexpr ContainerFormat kFormat{"ATTUNEPK", 3, "pack"};

}  // namespace

int Pack::add(const Kernel& kernel) {
  const auto index = std::ranges::find(kernels, kernel) - kernels.begin();
  if (index == std::ssize(kernels)) kernels.push_back(kernel);
  return static_cast<int>(index);
}

std::string serialize(const Pack& pack) {
  ContainerWriter writer(kFormat);
  writer.kernels(pack.kernels);
  writer.number(pack.defaults.size());
  for (int kernel : pack.defaults) writer.number(kernel);
  writer.number(pack.tuned.size());
  for (const Pack::Tuned& tuned : pack.tuned) {
    writer.number(tuned.kernel);
    writer.number(tuned.compute_units);
    writer.text(to_string(tuned.shape));
    writer.number(std::abs(tuned.splits));
    writer.number(is_listed(tuned.splits));
    writer.number(tuned.measured);
    writer.number(tuned.carried_over);
  }
  return writer.finish();
}

Pack parse_pack(std::string_view bytes) {
  ContainerReader reader(kFormat, bytes);
  Pack pack{.kernels = reader.kernels()};
  const int last_kernel = static_cast<int>(pack.kernels.size()) - 1;
  for (int left = reader.number(); left > 0; --left) pack.defaults.push_back(reader.number(0, last_kernel));
  for (int left = reader.number(); left > 0; --left) {
    Pack::Tuned& tuned = pack.tuned.emplace_back(Pack::Tuned{.kernel = reader.number(0, last_kernel),
                                                             .compute_units = reader.number(1),
                                                             .shape = parse_shape(reader.name()),
                                                             .splits = reader.number(1)});
    if (reader.version() > 1 && reader.number(0, pack.kernels[tuned.kernel].takes_lists()) == 1)
      tuned.splits = listed(tuned.splits);
    if (!is_valid_splits(tuned.splits)) reader.fail("a split count is out of range");
    tuned.measured = reader.number(0, 1) == 1;
    tuned.carried_over = reader.version() > 1 && reader.number(0, 1) == 1;
  }
  reader.finish();
  return pack;
}

}  // namespace attune
