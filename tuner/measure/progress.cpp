#include "tuner/measure/progress.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "core/text/unicode.h"

namespace attune {
namespace {

constexpr size_t kBarWidth = 30;
constexpr double kLogIntervalSeconds = 10;

bool on_terminal() { return isatty(STDERR_FILENO) != 0; }

void print(const std::string& text, const char* end) {
  std::fprintf(stderr, "%s%s%s", on_terminal() ? "\r\033[K" : "", text.c_str(), end);
}

}  // namespace

Progress::~Progress() {
  if (total_ > 0) print(bar(), "\n");
}

void Progress::advance_to(size_t done) {
  done_ = std::max(done_, done);
  draw();
}

void Progress::note(const std::string& line) {
  print(printable(line), "\n");
  draw();
}

std::string Progress::bar() const {
  const std::string filled(kBarWidth * done_ / total_, '#');
  std::array<char, 128> text;
  std::snprintf(text.data(), text.size(), "%-9s [%-30s] %zu/%zu  %.0f s", activity_.c_str(), filled.c_str(),
                done_, total_, since_start_.seconds());
  return text.data();
}

void Progress::draw() {
  if (done_ >= total_) return;
  if (on_terminal()) {
    print(bar(), "");
  } else if (since_line_.seconds() > kLogIntervalSeconds) {
    print(bar(), "\n");
    since_line_ = {};
  }
}

}  // namespace attune
