#include "core/process/child.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <list>
#include <utility>

#include "core/temporary_folder.h"

namespace attune {
namespace {

constexpr char kResultMessage = '=';
constexpr size_t kMaxCauseBytes = 512;

int checked(int result) {
  if (result < 0) throw Error(std::string("cannot start a process: ") + std::strerror(errno));
  return result;
}

// Returns false at the end of the input.
bool read_all(int descriptor, void* bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor, static_cast<char*>(bytes) + done, size - done));
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

std::string first_line(const std::string& text) {
  return text.substr(0, std::min(text.find('\n'), kMaxCauseBytes));
}

// Holds what a child prints. It is a file in memory, since a pipe would fill up and stall the child.
struct Printed : Descriptor {
  Printed() : Descriptor(checked(memfd_create("printed", MFD_CLOEXEC))) {}

  std::string text() const {
    std::string text(lseek(descriptor(), 0, SEEK_END), '\0');
    lseek(descriptor(), 0, SEEK_SET);
    read_all(descriptor(), text.data(), text.size());
    return text;
  }
};

struct Job {
  size_t index = 0;
  Printed errors;
  std::optional<Child> child;

  ChildResult finish() {
    if (auto message = child->channel().receive()) {
      if (message->kind == kResultMessage) return {true, std::move(message->text)};
      return {false, first_line(message->text)};
    }
    const int signal = child->stop().signal;
    const std::string line = first_line(errors.text());
    if (signal == 0) return {false, line};
    return {false,
            std::string("the compiler died (") + strsignal(signal) + (line.empty() ? ")" : "): ") + line};
  }
};

}  // namespace

// A message is its text's size, its kind and its text.
void Channel::send(char kind, std::string_view text) const {
  const size_t size = text.size();
  const std::string bytes =
      (std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + kind).append(text);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = TEMP_FAILURE_RETRY(::send(descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL));
    if (count < 0) return;
    rest.remove_prefix(count);
  }
}

void Channel::send(char kind, const std::exception& error) const {
  std::string line = error.what();
  std::ranges::replace(line, '\n', ' ');
  send(kind, line);
}

std::optional<Message> Channel::receive() const {
  size_t size = 0;
  Message message;
  if (!read_all(descriptor(), &size, sizeof(size)) || !read_all(descriptor(), &message.kind, 1))
    return std::nullopt;
  message.text.resize(size);
  if (!read_all(descriptor(), message.text.data(), size)) return std::nullopt;
  return message;
}

Child::Child(const std::function<void(Channel&)>& main) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()));
  channel_.emplace(ends[0]);
  Channel parent(ends[1]);
  const pid_t parent_pid = getpid();
  pid_ = checked(fork());
  if (pid_ > 0) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent's handlers mean nothing here.
  for (int number : {SIGABRT, SIGSEGV, SIGILL, SIGFPE, SIGBUS, SIGTERM}) std::signal(number, SIG_DFL);
  channel_.reset();
  try {
    if (getppid() == parent_pid) main(parent);
  } catch (const std::exception& error) {
    parent.send(dynamic_cast<const InputError*>(&error) ? kBadInputMessage : kErrorMessage, error);
  } catch (...) {
    parent.send(kErrorMessage, "a child process threw an unknown exception");
  }
  // The parent's files and buffers are not the child's to close.
  _exit(0);
}

Ending Child::wait() {
  const pid_t pid = std::exchange(pid_, 0);
  int status = 0;
  if (pid <= 0) return {};
  for (int result = -1; result < 0;) {
    if (is_interrupted()) kill(pid, SIGKILL);
    result = waitpid(pid, &status, 0);
    if (result < 0 && errno != EINTR) return {};
  }
  return WIFSIGNALED(status) ? Ending{.signal = WTERMSIG(status)} : Ending{.status = WEXITSTATUS(status)};
}

bool Child::is_paused() const {
  siginfo_t change{};
  return pid_ > 0 && waitid(P_PID, pid_, &change, WSTOPPED | WNOHANG | WNOWAIT) == 0 && change.si_pid != 0;
}

Ending Child::stop() {
  if (pid_ > 0) kill(pid_, SIGKILL);
  return wait();
}

std::string in_child(const std::function<std::string()>& compute) {
  Child child([&](Channel& parent) { parent.send(kResultMessage, compute()); });
  const auto message = child.channel().receive();
  if (!message) throw Error(std::string("a child process died: ") + strsignal(child.stop().signal));
  if (message->kind == kBadInputMessage) throw InputError(message->text);
  if (message->kind == kErrorMessage) throw Error(message->text);
  return message->text;
}

void run_in_children(size_t count, int jobs, const std::function<std::string(size_t)>& work,
                     const std::function<bool(size_t, ChildResult)>& done) {
  const TemporaryFolder scratch;  // A child that is killed cannot remove its own files.
  std::list<Job> running;
  for (size_t next = 0; next < count || !running.empty();) {
    while (next < count && std::ssize(running) < std::max(jobs, 1)) {
      Job& job = running.emplace_back();
      job.index = next++;
      job.child.emplace([&](Channel& parent) {
        std::signal(SIGINT, SIG_IGN);  // The parent decides what Ctrl-C does.
        setenv("TMPDIR", scratch.path().c_str(), /*replace=*/1);
        dup2(job.errors.descriptor(), STDERR_FILENO);
        parent.send(kResultMessage, work(job.index));
      });
    }
    std::vector<pollfd> channels;
    for (Job& job : running) channels.push_back({job.child->channel().descriptor(), POLLIN, 0});
    if (!is_interrupted()) poll(channels.data(), channels.size(), -1);
    if (is_interrupted()) throw Error("interrupted");
    auto job = running.begin();
    for (const pollfd& channel : channels) {
      if (channel.revents != 0 && !done(job->index, job->finish())) return;
      job = channel.revents != 0 ? running.erase(job) : std::next(job);
    }
  }
}

std::string ProgramResult::cause() const {
  const std::string line = first_line(errors.empty() ? output : errors);
  return signal == 0 ? line : strsignal(signal) + (line.empty() ? "" : ": " + line);
}

ProgramResult run_program(std::vector<std::string> words, const std::filesystem::path& folder,
                          bool is_scratch) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  const Printed output, errors;
  Child child([&](Channel&) {
    dup2(output.descriptor(), STDOUT_FILENO);
    dup2(errors.descriptor(), STDERR_FILENO);
    if (is_scratch) setenv("TMPDIR", std::filesystem::absolute(folder).c_str(), /*replace=*/1);
    if (folder.empty() || chdir(folder.c_str()) == 0) execvp(pointers[0], pointers.data());
    throw Error(std::strerror(errno));
  });
  // A successful exec closes the channel.
  if (const auto failure = child.channel().receive())
    throw CannotRun("cannot run " + words[0] + ": " + failure->text);
  return {child.wait(), output.text(), errors.text()};
}

}  // namespace attune
