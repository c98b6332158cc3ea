#pragma once

namespace attune {

// For a count that is not negative. Works on host integers and on a kernel's values alike.
template <class Count, class Divisor>
constexpr auto ceil_div(const Count& count, const Divisor& divisor) {
  return (count + (divisor - 1)) / divisor;
}

template <class Count, class Step>
constexpr auto round_up(const Count& count, const Step& step) {
  return ceil_div(count, step) * step;
}

}  // namespace attune
