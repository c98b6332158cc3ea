#include "generator/child_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <list>
#include <vector>

#include "core/error.h"

namespace attune {
namespace {

int checked(int result) {
  if (result < 0) throw Error(fmt::format("cannot start a compiler process: {}", std::strerror(errno)));
  return result;
}

[[noreturn]] void serve(const std::function<std::string()>& work, int output) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent's handlers mean nothing here, and it is the parent that decides what Ctrl-C does.
  for (int number : {SIGABRT, SIGSEGV, SIGILL, SIGFPE, SIGBUS, SIGTERM}) std::signal(number, SIG_DFL);
  std::signal(SIGINT, SIG_IGN);
  try {
    const std::string bytes = work();
    FILE* stream = fdopen(output, "wb");
    const bool written = std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size();
    _exit(written && std::fflush(stream) == 0 ? 0 : 1);
  } catch (const std::exception& error) {
    dprintf(STDERR_FILENO, "%s\n", error.what());
    _exit(1);
  }
}

class Child {
 public:
  Child(size_t index, const std::function<std::string()>& work)
      : index_(index), messages_(checked(memfd_create("messages", MFD_CLOEXEC))) {
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC));
    pid_ = checked(fork());
    if (pid_ == 0) {
      dup2(messages_, STDERR_FILENO);
      serve(work, ends[1]);
    }
    close(ends[1]);
    pipe_ = ends[0];
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    if (pid_ > 0) {
      kill(pid_, SIGKILL);
      reap();
    }
    close(pipe_);
    close(messages_);
  }

  size_t index() const { return index_; }
  int pipe() const { return pipe_; }

  // Returns false at the end of the output.
  bool read_some() {
    std::array<char, 1 << 16> buffer;
    const ssize_t count = read(pipe_, buffer.data(), buffer.size());
    if (count > 0) output_.append(buffer.data(), count);
    return count > 0 || (count < 0 && errno == EINTR);
  }

  ChildResult finish() {
    const int status = reap();
    if (status == 0) return {true, std::move(output_)};
    std::string message(512, '\0');
    message.resize(std::max<ssize_t>(pread(messages_, message.data(), message.size(), 0), 0));
    message = message.substr(0, message.find('\n'));
    if (!WIFSIGNALED(status)) return {false, message};
    return {false, fmt::format("the compiler died ({}){}{}", strsignal(WTERMSIG(status)),
                               message.empty() ? "" : ": ", message)};
  }

 private:
  int reap() {
    int status = 0;
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = 0;
    return status;
  }

  size_t index_;
  int messages_;  // The child's standard error.
  int pipe_ = -1;
  pid_t pid_ = 0;
  std::string output_;
};

}  // namespace

void run_in_children(size_t count, int jobs, const std::function<std::string(size_t)>& work,
                     const std::function<bool(size_t, ChildResult)>& done) {
  std::list<Child> running;
  for (size_t next = 0; next < count || !running.empty();) {
    for (; next < count && std::ssize(running) < std::max(jobs, 1); ++next) {
      running.emplace_back(next, [&] { return work(next); });
    }
    std::vector<pollfd> pipes;
    for (const Child& child : running) pipes.push_back({child.pipe(), POLLIN, 0});
    if (poll(pipes.data(), pipes.size(), -1) < 0) continue;
    auto child = running.begin();
    for (const pollfd& pipe : pipes) {
      if (pipe.revents == 0 || child->read_some()) {
        ++child;
        continue;
      }
      if (!done(child->index(), child->finish())) return;
      child = running.erase(child);
    }
  }
}

}  // namespace attune
