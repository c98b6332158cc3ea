// Keeps the notes on a config short, however many of its keys or layers earn one.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace attune {

// Notes of one kind. Each is kept once, and after the first 20 a last one says that there are more.
class NoteList {
 public:
  // `rest` begins that last note, as in "further keys are not understood".
  explicit NoteList(const char* rest) : rest_(rest) {}

  bool is_full() const { return notes_.size() > kMaxNotes; }

  void add(const std::string& note) {
    if (is_full() || std::ranges::count(notes_, note) > 0) return;
    notes_.push_back(notes_.size() < kMaxNotes ? note : rest_ + ", and are not named");
  }

  const std::vector<std::string>& all() const { return notes_; }

 private:
  static constexpr size_t kMaxNotes = 20;

  std::string rest_;
  std::vector<std::string> notes_;
};

}  // namespace attune
