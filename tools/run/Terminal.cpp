#include "tools/run/Terminal.h"

#include "support/Error.h"
#include "support/File.h"
#include "tools/Visible.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <iostream>

namespace mlac {
namespace {

std::atomic<bool> interrupted = false;
struct sigaction earlier = {};

} // namespace

void print(std::string_view text) {
  if (!(std::cout << text << std::flush))
    fail("cannot write to standard output");
}

void warn(std::string_view message) { std::cerr << "mlac-run: warning: " << visible(message) << '\n'; }

std::optional<std::string> readLine() {
  std::string line;
  int byte = 0;
  while ((byte = std::getchar()) != EOF && byte != '\n') {
    if (std::ssize(line) == kMaxTextBytes)
      fail("a line of standard input is longer than the limit of ", formatBytes(kMaxTextBytes));
    line += static_cast<char>(byte);
  }
  if (std::ferror(stdin))
    fail("cannot read standard input: ", lastSystemError());
  if (byte == EOF && line.empty())
    return std::nullopt;
  if (line.ends_with('\r'))
    line.pop_back();
  return line;
}

Interruption::Interruption() {
  interrupted = false;
  struct sigaction action = {};
  action.sa_handler = [](int) {
    interrupted = true;
    sigaction(SIGINT, &earlier, nullptr);
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &earlier);
}

Interruption::~Interruption() { sigaction(SIGINT, &earlier, nullptr); }

bool Interruption::happened() { return interrupted; }

} // namespace mlac
