#include "runtime/devices/cuda/LibrarySearch.h"

#include "support/Environment.h"

#include <algorithm>
#include <sstream>

namespace mlac::cuda {
namespace {

namespace fs = std::filesystem;

/// The entries of `folder` whose names start with `prefix`, the last in order first.
std::vector<Path> entriesNamed(const Path &folder, std::string_view prefix) {
  std::vector<Path> found;
  std::error_code ignored;
  for (const auto &entry : fs::directory_iterator(folder, ignored))
    if (entry.path().filename().string().starts_with(prefix))
      found.push_back(entry.path());
  std::ranges::sort(found, std::greater());
  return found;
}

std::vector<Path> splitPaths(const char *variable) {
  std::vector<Path> paths;
  std::istringstream list(environment(variable));
  for (std::string path; std::getline(list, path, ':');)
    if (path.starts_with('/')) // a library is code, so never one from the current folder
      paths.emplace_back(path);
  return paths;
}

} // namespace

std::vector<Path> LibrarySearch::under(const Path &prefix) const {
  std::vector<Path> folders = {prefix, prefix / "lib64", prefix / "lib"};
  std::vector<Path> sites = {prefix};
  for (const Path &python : entriesNamed(prefix / "lib", "python3"))
    sites.insert(sites.end(), {python / "site-packages", python / "dist-packages"});
  for (const Path &site : sites)
    for (const char *below : wheelFolders)
      folders.push_back(site / below);
  std::vector<Path> found;
  std::error_code ignored;
  for (const Path &folder : folders)
    for (const char *name : names)
      if (fs::exists(folder / name, ignored))
        found.push_back(folder / name);
  return found;
}

std::vector<Path> LibrarySearch::inUsualPlaces() const {
  std::vector<Path> found;
  const auto search = [&](const Path &prefix) { std::ranges::copy(under(prefix), std::back_inserter(found)); };
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONPATH"})
    std::ranges::for_each(splitPaths(variable), search);
  // mlac's own wheel has its tools in site-packages/mlac/bin, whether or not that environment is active.
  std::error_code unknown;
  if (const Path package = fs::read_symlink("/proc/self/exe", unknown).parent_path().parent_path();
      fs::exists(package / "__init__.py", unknown))
    search(package.parent_path());
  found.insert(found.end(), names.begin(), names.end());
  for (const Path &programs : splitPaths("PATH"))
    search((programs / "..").lexically_normal());
  for (const Path &home : splitPaths("HOME"))
    search(home / ".local");
  for (const char *prefix : {"/usr/local/cuda", "/opt/cuda", "/usr/local"})
    search(prefix);
  std::ranges::for_each(entriesNamed("/usr/local", "cuda-"), search);
  return found;
}

} // namespace mlac::cuda
