#include "tuner/measure/child.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "runtime/device.h"

namespace attune {

Channel::~Channel() { close(descriptor_); }

void Channel::send(char kind, std::string text) const {
  std::ranges::replace(text, '\n', ' ');
  const std::string line = kind + text + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = ::send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    if (count > 0) rest.remove_prefix(count);
  }
}

std::optional<Message> Channel::receive() {
  while (!has_message()) {
    std::array<char, 4096> bytes;
    const ssize_t count = read(descriptor_, bytes.data(), bytes.size());
    if (count == 0 || (count < 0 && errno != EINTR)) return std::nullopt;
    if (count > 0) buffer_.append(bytes.data(), count);
  }
  const size_t end = buffer_.find('\n');
  Message message{buffer_[0], buffer_.substr(1, end - 1)};
  buffer_.erase(0, end + 1);
  return message;
}

Child::Child(const std::function<void(Channel&)>& main) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error(std::string("cannot make a socket pair: ") + std::strerror(errno));
  }
  channel_.emplace(ends[0]);
  Channel parent(ends[1]);
  const pid_t parent_pid = getpid();
  pid_ = fork();
  if (pid_ < 0) throw Error(std::string("cannot start a process: ") + std::strerror(errno));
  if (pid_ > 0) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  channel_.reset();
  try {
    if (getppid() == parent_pid) main(parent);
  } catch (const InputError& error) {
    parent.send(kBadInputMessage, error.what());
  } catch (const DeviceError& error) {
    parent.send(kDeviceErrorMessage, error.what());
  } catch (const std::exception& error) {
    parent.send(kErrorMessage, error.what());
  }
  // The parent's files and buffers are not the child's to close.
  _exit(0);
}

int Child::stop() {
  if (pid_ <= 0) return 0;
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

void rethrow(const Message& message) {
  if (message.kind == kBadInputMessage) throw InputError(message.text);
  if (message.kind == kDeviceErrorMessage) throw DeviceError(message.text);
  if (message.kind == kErrorMessage) throw Error(message.text);
}

std::string in_child(const std::function<std::string()>& compute) {
  Child child([&](Channel& parent) { parent.send('=', compute()); });
  const auto message = child.channel().receive();
  if (!message) throw Error(std::string("a child process died: ") + strsignal(child.stop()));
  rethrow(*message);
  return message->text;
}

}  // namespace attune
