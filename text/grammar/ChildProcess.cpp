#include "text/grammar/ChildProcess.h"

#include "support/Error.h"
#include "support/File.h"
#include "support/Units.h"

#include <csignal>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mlac {
namespace {

/// The last byte of the child's reply. One that has died leaves none.
constexpr char kResult = '\0', kRefusal = '\1', kNoMemory = '\2';

int64_t addressSpaceBytes() { return std::stoll(readFile("/proc/self/statm", kKiB)) * getpagesize(); }

void limitSelf(std::chrono::milliseconds time, int64_t addressSpace) {
  const rlimit memory = {static_cast<rlim_t>(addressSpace), static_cast<rlim_t>(addressSpace)};
  const rlimit noCore = {};
  setrlimit(RLIMIT_AS, &memory);
  setrlimit(RLIMIT_CORE, &noCore);
  setpriority(PRIO_PROCESS, 0, 5); // the model comes first
  // The parent's handlers would report a crash as its own.
  for (const int number : {SIGALRM, SIGSEGV, SIGBUS, SIGABRT, SIGINT, SIGTERM})
    std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  const itimerval alarm = {.it_interval = {}, .it_value = {time.count() / 1000, time.count() % 1000 * 1000}};
  setitimer(ITIMER_REAL, &alarm, nullptr);
}

std::string replyOf(const std::function<std::string()> &work) {
  try {
    return work() + kResult;
  } catch (const std::bad_alloc &) {
    return {kNoMemory};
  } catch (const std::exception &error) {
    return std::string(error.what()) + kRefusal;
  }
}

} // namespace

std::string runInChild(std::string_view task, std::chrono::milliseconds time, int64_t bytes,
                       const std::function<std::string()> &work) {
  const int channel = memfd_create("reply", MFD_CLOEXEC);
  const std::shared_ptr<void> closer(nullptr, [channel](void *) { close(channel); });
  const int64_t addressSpace = addressSpaceBytes() + bytes;
  const pid_t child = channel < 0 ? -1 : fork();
  if (child < 0)
    fail("cannot start ", task, ": ", lastSystemError());
  if (child == 0) {
    // It must keep none of the parent's connections open.
    dup2(channel, STDOUT_FILENO);
    closefrom(STDERR_FILENO);
    limitSelf(time, addressSpace);
    const std::string reply = replyOf(work);
    _exit(write(STDOUT_FILENO, reply.data(), reply.size()) == std::ssize(reply) ? 0 : 1);
  }

  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
    fail(task, " takes longer than the limit of ", std::chrono::duration<double>(time).count(), " seconds");
  std::string reply(lseek(channel, 0, SEEK_END), '\0');
  if (status != 0 || reply.empty() || pread(channel, reply.data(), reply.size(), 0) != std::ssize(reply))
    fail(task, " failed: it is too large or too deeply nested");
  const char outcome = reply.back();
  reply.pop_back();
  if (outcome == kNoMemory)
    fail(task, " takes more memory than the limit of ", formatBytes(bytes));
  if (outcome != kResult)
    fail(reply);
  return reply;
}

} // namespace mlac
