// The one way to start a process. Child is a fork that exchanges messages with its parent, and the functions
// after it are its three common uses.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/descriptor.h"
#include "core/error.h"

namespace attune {

struct Message {
  char kind = 0;
  std::string text;  // Any bytes.
};

// The kinds of message with which a child reports the exception that ended it.
inline constexpr char kBadInputMessage = '?';
inline constexpr char kErrorMessage = '*';

// One end of a socket pair. Nothing is buffered, so poll() on its descriptor waits for a message with a
// timeout.
class Channel : public Descriptor {
 public:
  using Descriptor::Descriptor;

  // Does nothing if the other end has gone; the next receive tells.
  void send(char kind, std::string_view text = "") const;
  // Sends the error's message as one line.
  void send(char kind, const std::exception& error) const;
  // Waits for a message. Nothing means that the other end has gone.
  std::optional<Message> receive() const;
};

struct Ending {
  int status = -1;  // The exit status, or -1 if it did not exit.
  int signal = 0;   // The signal that ended it, if one did.
};

// A fork of this process, which dies with it. GPU drivers do not survive a fork, so a child that uses one
// needs a parent that has not opened it.
class Child {
 public:
  explicit Child(const std::function<void(Channel& parent)>& main);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { stop(); }

  Channel& channel() { return *channel_; }

  // Whether a signal has stopped it, until another lets it go on.
  bool is_paused() const;

  // Kills it if this process is_interrupted.
  Ending wait();
  // Kills it if it is alive.
  Ending stop();

 private:
  pid_t pid_ = 0;
  std::optional<Channel> channel_;
};

// Computes a text in a child. What that throws is thrown here, as InputError or Error.
std::string in_child(const std::function<std::string()>& compute);

struct ChildResult {
  bool succeeded = false;
  std::string output;  // What the work returned; else one line that says what it threw, or how it died.
};

// Runs the compilations work(0) to work(count - 1), up to `jobs` at a time, and hands each result to `done`
// in this process. Once `done` returns false or throws, the children that are still running are killed.
// Threads would not do: LLD crashes on two, LLVM's options are process-wide, and an error in a back end
// aborts.
void run_in_children(size_t count, int jobs, const std::function<std::string(size_t index)>& work,
                     const std::function<bool(size_t index, ChildResult)>& done);

struct ProgramResult : Ending {
  std::string output, errors;

  // For a program that failed: the signal's name, if any, and its first line of errors or else of output.
  std::string cause() const;
};

class CannotRun : public Error {
 public:
  using Error::Error;
};

// Runs the program words[0], which is looked for on PATH, in `folder`, and waits for it. Throws CannotRun.
// A scratch folder takes the program's own temporary files too.
ProgramResult run_program(std::vector<std::string> words, const std::filesystem::path& folder = {},
                          bool is_scratch = false);

}  // namespace attune
