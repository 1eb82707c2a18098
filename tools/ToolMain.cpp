#include "tools/ToolMain.h"

#include "runtime/devices/ranks/Ranks.h"
#include "tools/Usage.h"
#include "tools/Visible.h"

#include <csignal>
#include <iostream>

namespace mlac {

int toolMain(CLI::App &app, int argc, char **argv, const std::function<void()> &work) {
  // A closed pipe or a file size limit then fails the write, which is reported like any other error.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  app.set_version_flag("--version", app.get_name() + " " MLAC_VERSION);
  usePlainHelp(app);
  const auto complain = [&](std::string_view message) {
    std::cerr << app.get_name() + ": error: " + visible(message) + '\n'; // in one piece, among other ranks' lines
  };
  // Under mpirun all ranks have the same command line, and the first one speaks about it.
  const bool speaks = !Ranks::isLaunchedAsFollower();
  try {
    app.parse(argc, argv);
    work();
    if (std::cout.flush())
      return 0;
    complain("cannot write to standard output");
  } catch (const CLI::Success &request) {
    return speaks ? app.exit(request) : 0;
  } catch (const CLI::ParseError &error) {
    if (speaks)
      complain(error.what() + hintsForVllmFlags(app, {argv, argv + argc}) + "\nRun " + app.get_name() +
               " --help for the options.");
    return 2;
  } catch (const std::bad_alloc &) {
    complain("out of memory");
  } catch (const std::exception &error) {
    complain(error.what());
  }
  return 1;
}

} // namespace mlac
