#include "driver/store/Compiler.h"

#include "support/Checksum.h"
#include "support/Error.h"

#include <atomic>
#include <csignal>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mlac::store {
namespace {

std::atomic<pid_t> running = 0;

/// The compiler removes its draft at the first signal of each kind. A terminal sends it SIGINT too, so this is another.
void stopCompiler(int) { kill(running, SIGTERM); }

/// Returns the wait status.
int await(pid_t compiler) {
  running = compiler;
  struct sigaction earlier = {}, passOn = {};
  passOn.sa_handler = stopCompiler;
  if (sigaction(SIGINT, nullptr, &earlier) == 0 && earlier.sa_handler != SIG_IGN)
    sigaction(SIGINT, &passOn, nullptr);
  int status = 0;
  // Where SIGCHLD is ignored there is no status, and the artifact alone shows whether the compile worked.
  TEMP_FAILURE_RETRY(waitpid(compiler, &status, 0));
  sigaction(SIGINT, &earlier, nullptr);
  return status;
}

/// The compiler is no rank of mpirun's, and would be silent about its flags if it took itself for a follower.
std::vector<char *> environmentForCompiler() {
  std::vector<char *> variables;
  for (char **variable = environ; *variable; ++variable)
    if (!std::string_view(*variable).starts_with("OMPI_COMM_WORLD_"))
      variables.push_back(*variable);
  variables.push_back(nullptr);
  return variables;
}

} // namespace

Compiler::Compiler() : program(std::filesystem::read_symlink("/proc/self/exe").replace_filename("mlac-compile")) {
  if (access(program.c_str(), X_OK) != 0)
    fail("running a model by its name needs ", program.string(), ": ", lastSystemError(),
         ". Install it there, or name an artifact");
}

std::string Compiler::checksum() const { return checksumOf(File::open(program)); }

void Compiler::run(const std::string &model, const std::vector<std::string> &options, const Path &artifact,
                   int lock) const {
  std::vector<std::string> words = {program, model, "--output", artifact};
  words.insert(words.end(), options.begin(), options.end());
  std::vector<char *> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string &word) { return word.data(); });
  const std::vector<char *> variables = environmentForCompiler();

  const pid_t parent = getpid(), child = fork();
  if (child < 0)
    fail("cannot start ", program.string(), ": ", lastSystemError());
  if (child == 0) {
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent && fcntl(lock, F_SETFD, 0) == 0 &&
        dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
      execve(arguments.front(), arguments.data(), variables.data());
    _exit(EXIT_FAILURE);
  }
  const int status = await(child);
  if (WIFSIGNALED(status))
    fail(model, " was not compiled: mlac-compile was ended by signal ", WTERMSIG(status),
         WTERMSIG(status) == SIGKILL ? ", as happens when memory runs out" : "");
  if (status != 0)
    fail(model, " was not compiled");
}

} // namespace mlac::store
