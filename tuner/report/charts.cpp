#include "tuner/report/charts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "tuner/measure/least_cost.h"
#include "tuner/measure/peaks.h"

namespace attune {
namespace {

constexpr double kLeft = 60, kTop = 12, kWidth = 640, kHeight = 300;

// From values to places along one side of a chart.
struct Axis {
  double least, most;
  bool is_logarithmic;
  std::vector<double> ticks;

  double along(double value) const {
    const auto scaled = [&](double one) { return is_logarithmic ? std::log(one) : one; };
    return std::clamp((scaled(value) - scaled(least)) / (scaled(most) - scaled(least)), 0.0, 1.0);
  }
};

Axis whole_decades(double least, double most) {
  Axis axis{std::pow(10, std::floor(std::log10(least))), std::pow(10, std::floor(std::log10(most)) + 1),
            true};
  for (int decade = 0; axis.least * std::pow(10, decade) <= axis.most * 1.01; ++decade)
    axis.ticks.push_back(axis.least * std::pow(10, decade));
  return axis;
}

// In round steps.
Axis evenly(double least, double most) {
  constexpr int kMostSteps = 8;
  const double decade = std::pow(10, std::floor(std::log10((most - least) / kMostSteps)));
  const std::array factors = {1, 2, 5, 10};
  const double step = decade * *std::ranges::find_if(factors, [&](int factor) {
                        return factor * decade * kMostSteps >= most - least;
                      });
  Axis axis{step * std::floor(least / step), step * std::ceil(most / step), false};
  for (int count = 0; axis.least + count * step <= axis.most + step / 2; ++count)
    axis.ticks.push_back(axis.least + count * step);
  return axis;
}

struct Frame {
  Axis x, y;

  double x_of(double value) const { return kLeft + kWidth * x.along(value); }
  double y_of(double value) const { return kTop + kHeight * (1 - y.along(value)); }

  Html around(const Html& marks, const char* title, const char* x_name, const char* y_name) const {
    Html svg;
    for (double tick : x.ticks) {
      svg += html(
          R"(<path class="grid" d="M{0:.1f} {1}v{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:g}</text>)",
          x_of(tick), kTop, kHeight, kTop + kHeight + 16, tick);
    }
    for (double tick : y.ticks) {
      svg += html(
          R"(<path class="grid" d="M{0} {1:.1f}h{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4:g}</text>)",
          kLeft, y_of(tick), kWidth, kLeft - 6, tick);
    }
    svg += html(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)", kLeft + kWidth / 2,
                kTop + kHeight + 36, x_name);
    svg += html(R"svg(<text transform="translate(12 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
                kTop + kHeight / 2, y_name);
    return html(R"(<svg class="chart" viewBox="0 0 {} {}" role="img" aria-label="{}">{}{}</svg>)",
                kLeft + kWidth + 24, kTop + kHeight + 44, title, svg, marks);
  }
};

Html roof(const Frame& frame, const std::optional<Peak>& peak) {
  if (!peak)
    return html(R"(<text x="{}" y="{}">The limits of this model are not known.</text>)", kLeft + 8,
                kTop + 16);
  const auto [teraflops, bandwidth] = *peak;
  const double first = std::max(frame.x.least, frame.y.least / bandwidth), top = frame.y_of(teraflops);
  return html(R"(<path class="roof" d="M{:.1f} {:.1f}L{:.1f} {:.1f}H{}"/>)"
              R"(<text x="{}" y="{}">nominal limits: {} TB/s and {} TFLOP/s</text>)",
              frame.x_of(first), frame.y_of(first * bandwidth), frame.x_of(teraflops / bandwidth), top,
              kLeft + kWidth, kLeft + 8, kTop + 16, bandwidth, teraflops);
}

struct Spot {
  double x, y;
};

// Puts each point's number at the nearest place that no point and no other number has, with a line to it.
Html labels(std::span<const Spot> points, std::span<const size_t> numbers) {
  constexpr double kLabelWidth = 17, kLabelHeight = 11;
  constexpr int kDirections = 8, kRings = 12;
  std::vector<Spot> taken(points.begin(), points.end());
  const auto is_free = [&](const Spot& spot) {
    return spot.x > kLeft + kLabelWidth / 2 && spot.x < kLeft + kWidth && spot.y > kTop &&
           spot.y < kTop + kHeight - kLabelHeight / 2 &&
           std::ranges::none_of(
               taken,
               [&](const Spot& other) {
                 return std::abs(other.x - spot.x) < kLabelWidth - 3 &&
                        std::abs(other.y - spot.y) < kLabelHeight;
               });
  };
  Html svg;
  for (size_t index = 0; const Spot& point : points) {
    const size_t number = numbers[index++];
    for (int attempt = 0; attempt < kDirections * kRings; ++attempt) {
      const int ring = attempt / kDirections + 1;
      const double angle = 2 * std::numbers::pi * attempt / kDirections;
      const Spot spot{point.x + ring * kLabelWidth * std::cos(angle),
                      point.y + ring * kLabelHeight * std::sin(angle)};
      if (!is_free(spot)) continue;
      taken.push_back(spot);
      if (ring > 1)
        svg += html(R"(<path class="leader" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", point.x, point.y, spot.x,
                    spot.y);
      svg += html(R"(<text class="label" x="{:.1f}" y="{:.1f}" dy="4" text-anchor="middle">{}</text>)",
                  spot.x, spot.y, number);
      break;
    }
  }
  return svg;
}

}  // namespace

Html roofline(std::span<const Winner> winners) {
  const std::optional<Peak> peak = peak_of(winners.front().row.run);
  std::vector<size_t> numbers;
  std::vector<double> intensities, rates;
  for (size_t index = 0; index < winners.size(); ++index) {
    const Measurement& row = winners[index].row;
    const Cost cost = least_cost(parse_problem(row.problem), parse_shape(row.shape));
    if (cost.flops == 0) continue;
    numbers.push_back(index + 1);
    intensities.push_back(cost.flops / cost.bytes);
    // A stranger's time may be absurd.
    rates.push_back(std::clamp(cost.flops / row.median_us / 1e6, 1e-9, 1e9));
  }
  if (numbers.empty()) return {};
  const double ridge = peak ? peak->teraflops / peak->terabytes_per_second : 0;
  const Frame frame{whole_decades(std::min(std::ranges::min(intensities), 1.0),
                                  std::max(std::ranges::max(intensities), ridge)),
                    whole_decades(std::min(std::ranges::min(rates), 10.0),
                                  std::max(std::ranges::max(rates), peak ? peak->teraflops : 0))};
  Html svg = roof(frame, peak);
  std::vector<Spot> points;
  for (size_t index = 0; index < numbers.size(); ++index) {
    const Measurement& row = winners[numbers[index] - 1].row;
    const Spot& point = points.emplace_back(Spot{frame.x_of(intensities[index]), frame.y_of(rates[index])});
    svg += html(
        R"(<circle class="{0}" cx="{1:.1f}" cy="{2:.1f}" r="4"><title>{5} pass, {3}: {4:.1f} TFLOP/s, {0}</title></circle>)",
        to_string(row.run.source), point.x, point.y, summary(parse_shape(row.shape)), rates[index],
        to_string(parse_problem(row.problem).pass));
  }
  svg += labels(points, numbers);
  return frame.around(svg, "Roofline", "operations for each byte of the tensors", "TFLOP/s");
}

Html gain_chart(std::span<const GainStep> steps) {
  const Frame frame{evenly(0, std::max(steps.back().seconds, 1.0)),
                    evenly(1, std::clamp(steps.back().gain, 1.02, 1e3))};
  Html path = html("M{:.1f} {:.1f}", frame.x_of(0), frame.y_of(1));
  for (const auto& [seconds, gain] : steps)
    path += html("H{:.1f}V{:.1f}", frame.x_of(seconds), frame.y_of(gain));
  return frame.around(html(R"(<path class="roof" d="{}"/>)", path), "Gain against search time",
                      "seconds of search", "gain over the defaults");
}

Html bar(double share) {
  constexpr double kBarWidth = 120;
  return html(R"(<svg width="{}" height="10"><rect class="bar" width="{:.1f}" height="10"/></svg>)",
              kBarWidth, kBarWidth * std::clamp(share, 0.0, 1.0));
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
