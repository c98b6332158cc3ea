// Child processes that talk to their parent in messages of one line.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace attune {

struct Message {
  char kind = 0;
  std::string text;
};

// One end of a socket pair.
class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  int descriptor() const { return descriptor_; }

  // Does nothing if the other end has gone; the next receive tells.
  void send(char kind, std::string text = "") const;
  // Waits for a message. Nothing means that the other end has gone.
  std::optional<Message> receive();
  // A whole message has been read already, so polling the descriptor would miss it.
  bool has_message() const { return buffer_.find('\n') != std::string::npos; }

 private:
  int descriptor_;
  std::string buffer_;
};

// The kinds of message with which a child reports the exception that ended it.
inline constexpr char kBadInputMessage = '?';
inline constexpr char kDeviceErrorMessage = '!';
inline constexpr char kErrorMessage = '*';

// A fork of this process, which dies with it. GPU drivers do not survive a fork, so the parent must not have
// opened one.
class Child {
 public:
  explicit Child(const std::function<void(Channel&)>& main);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { stop(); }

  Channel& channel() { return *channel_; }

  // Kills it if it is alive. Returns the signal that ended it, or 0.
  int stop();

 private:
  pid_t pid_ = 0;
  std::optional<Channel> channel_;
};

// Throws what the child threw, if the message reports that.
void rethrow(const Message& message);

// Computes a text in a child process.
std::string in_child(const std::function<std::string()>& compute);

}  // namespace attune
