#include "core/timing_note.h"

#include <cmath>

namespace attune {
namespace {

constexpr Written kOptional = Written::kUnlessDefault;

constexpr std::array kFields = {
    field<TimingNote, &TimingNote::search>("search", kOptional),
    field<TimingNote, &TimingNote::over_baseline>("over_baseline", kOptional),
    field<TimingNote, &TimingNote::baseline_id>("baseline_id", kOptional),
    field<TimingNote, &TimingNote::seconds>("seconds", kOptional),
    field<TimingNote, &TimingNote::clock_mhz>("clock_mhz", kOptional),
    field<TimingNote, &TimingNote::memory_clock_mhz>("memory_clock_mhz", kOptional),
    Field<TimingNote>{
        "partition", kOptional, [](const TimingNote& note) { return note.partition; },
        [](TimingNote& note, std::string_view text, std::string_view) { note.partition = text; }},
};

}  // namespace

std::string to_string(const TimingNote& note) { return format_fields<TimingNote>(kFields, note); }

TimingNote timing_note(const Measurement& row) {
  if (!has_time(row.status)) return {};
  try {
    const TimingNote note = parse_fields<TimingNote>(kFields, row.detail);
    const auto is_amount = [](double value) { return std::isfinite(value) && value >= 0; };
    return is_amount(note.over_baseline) && is_amount(note.seconds) ? note : TimingNote{};
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace attune
