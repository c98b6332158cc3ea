#include "tuner/report/charts.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tuner/measure/least_cost.h"

namespace attune {
namespace {

// Nominal dense 16-bit and memory rates. The same model with fewer compute units is a partition.
struct Peak {
  std::string_view model;
  int compute_units;
  double teraflops;
  double terabytes_per_second;
};

constexpr std::array kPeaks = std::to_array<Peak>({{"MI300X", 304, 1307, 5.3},
                                                   {"MI325X", 304, 1307, 6.0},
                                                   {"MI350X", 256, 2307, 8.0},
                                                   {"MI355X", 256, 2517, 8.0},
                                                   {"H100 80GB HBM3", 132, 989, 3.35},
                                                   {"NVIDIA H200", 132, 989, 4.8}});

// Both axes run from 0.1 to 10,000.
constexpr int kDecades = 5;
constexpr double kLeft = 60, kTop = 12, kWidth = 640, kHeight = 300;

double along(double value) { return std::clamp(std::log10(value) + 1, 0.0, double{kDecades}) / kDecades; }
double x_of(double intensity) { return kLeft + kWidth * along(intensity); }
double y_of(double teraflops) { return kTop + kHeight * (1 - along(teraflops)); }

Html axes() {
  Html svg;
  for (int decade = 0; decade <= kDecades; ++decade) {
    const double value = std::pow(10, decade - 1);
    svg += html(
        R"(<path class="grid" d="M{0} {1}v{2}M{3} {4}h{5}"/><text x="{0}" y="{6}" text-anchor="middle">{8:g}</text>)"
        R"(<text x="{7}" y="{4}" dy="4" text-anchor="end">{8:g}</text>)",
        x_of(value), kTop, kHeight, kLeft, y_of(value), kWidth, kTop + kHeight + 16, kLeft - 6, value);
  }
  svg += html(R"(<text x="{}" y="{}" text-anchor="middle">operations for each byte of the tensors</text>)",
              kLeft + kWidth / 2, kTop + kHeight + 36);
  svg += html(R"svg(<text transform="translate(12 {}) rotate(-90)" text-anchor="middle">TFLOP/s</text>)svg",
              kTop + kHeight / 2);
  return svg;
}

Html roof(const Run& run) {
  for (const Peak& peak : kPeaks) {
    const bool matches = run.model.find(peak.model) != std::string::npos && !run.model.ends_with("NVL");
    if (!matches || run.compute_units != peak.compute_units) continue;
    return html(R"(<path class="roof" d="M{} {:.1f}L{:.1f} {:.1f}H{}"/>)"
                R"(<text x="{}" y="{:.1f}" text-anchor="end">nominal limits: {} TB/s and {} TFLOP/s</text>)",
                kLeft, y_of(peak.terabytes_per_second / 10), x_of(peak.teraflops / peak.terabytes_per_second),
                y_of(peak.teraflops), kLeft + kWidth, kLeft + kWidth - 4, y_of(peak.teraflops) - 6,
                peak.terabytes_per_second, peak.teraflops);
  }
  return html(R"(<text x="{}" y="{}">The limits of this model are not known.</text>)", kLeft + 8, kTop + 16);
}

}  // namespace

Html roofline(std::span<const Winner> winners) {
  Html svg = axes();
  svg += roof(winners.front().row.run);
  for (const Winner& winner : winners) {
    const Measurement& row = winner.row;
    const Problem problem = parse_problem(row.problem);
    const Cost cost = least_cost(problem, parse_shape(row.shape));
    if (cost.flops == 0) continue;
    const double teraflops = cost.flops / row.median_us / 1e6;
    svg += html(
        R"(<circle class="{0}" cx="{1:.1f}" cy="{2:.1f}" r="4"><title>{5} pass, {3}: {4:.1f} TFLOP/s, {0}</title></circle>)",
        to_string(row.run.source), x_of(cost.flops / cost.bytes), y_of(teraflops),
        summary(parse_shape(row.shape)), teraflops, to_string(problem.pass));
  }
  return html(R"(<svg class="roofline" viewBox="0 0 {} {}" role="img" aria-label="Roofline">{}</svg>)",
              kLeft + kWidth + 24, kTop + kHeight + 44, svg);
}

Html spread_strip(const Winner& winner, std::span<const double> times_us) {
  constexpr double kStripWidth = 150, kMargin = 5;
  const auto place = [&](double time_us) {
    return kMargin +
           kStripWidth *
               std::clamp(std::log(time_us / winner.row.median_us) / std::log(kSpreadRange), 0.0, 1.0);
  };
  Html marks;
  for (double time_us : times_us) marks += html("M{:.1f} 3v10", place(time_us));
  return html(
      R"(<svg width="{}" height="16" role="img"><title>{} candidates</title><path class="grid" d="M{} 8h{}"/>)"
      R"(<path class="candidate" d="{}"/><path class="default" d="M{:.1f} 0v16"/></svg>)",
      kStripWidth + 2 * kMargin, times_us.size(), kMargin, kStripWidth, marks, place(winner.baseline_us));
}

}  // namespace attune
