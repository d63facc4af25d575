// Starts and owns child processes. The caller's other threads must leave the environment and stdio
// alone, since a child uses both between fork and exec.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace larder::cli {

struct Launch {
  std::filesystem::path program;
  bool is_this_program = false;  // then it runs, even if an upgrade has removed its file
  std::vector<std::string> arguments;
  std::vector<std::pair<std::string, std::string>> variables;  // added to the environment
  int listener = -1;                                           // passed by the LISTEN_FDS protocol
  int output = -1;                                             // replaces standard output
  int death_signal = SIGKILL;                                  // sent if this process dies
  // When the Child is destroyed: the time between SIGTERM and SIGKILL, if it is to get both.
  std::optional<std::chrono::seconds> grace;
};

// A process in a session of its own, where the terminal's Ctrl-C does not reach it, with the
// successors that it starts as its siblings. None outlives this object.
class Child {
 public:
  explicit Child(const Launch& launch);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }

  // Collects the processes that have ended. Returns whether any is left.
  bool reap();

  // Makes a successor the process that counts.
  void follow(pid_t successor);

  // Once reap() has found it ended, how: "exited with status 1".
  const std::optional<std::string>& ending() const { return ending_; }

  bool has_succeeded() const { return ending_ == "exited with status 0"; }

  // With no grace.
  void kill();
  // Sends them all SIGTERM.
  void terminate();

 private:
  pid_t group_;
  pid_t pid_;
  std::optional<std::chrono::seconds> grace_;
  std::optional<std::string> ending_;
};

// The program of that name in this program's folder.
std::filesystem::path sibling_program(const std::string& name);

}  // namespace larder::cli
