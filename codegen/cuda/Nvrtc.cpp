#include "codegen/cuda/Nvrtc.h"

#include "runtime/devices/cuda/LibrarySearch.h"
#include "support/SharedLibrary.h"

#include <algorithm>

#include <nvrtc.h>

namespace mlac::cuda {

namespace fs = std::filesystem;

struct Nvrtc::Library {
  explicit Library(const Path &path) : library(path) {}

  SharedLibrary library;
  MLAC_IMPORT(nvrtcVersion);
  MLAC_IMPORT(nvrtcGetNumSupportedArchs);
  MLAC_IMPORT(nvrtcGetSupportedArchs);
  MLAC_IMPORT(nvrtcGetErrorString);
  MLAC_IMPORT(nvrtcCreateProgram);
  MLAC_IMPORT(nvrtcCompileProgram);
  MLAC_IMPORT(nvrtcDestroyProgram);
  MLAC_IMPORT(nvrtcGetProgramLogSize);
  MLAC_IMPORT(nvrtcGetProgramLog);
  MLAC_IMPORT(nvrtcGetPTXSize);
  MLAC_IMPORT(nvrtcGetPTX);
  MLAC_IMPORT(nvrtcGetCUBINSize);
  MLAC_IMPORT(nvrtcGetCUBIN);
};

Nvrtc::Nvrtc(const Path &path) : api(std::make_shared<Library>(path)) {
  api->nvrtcVersion(&major, &minor);
  // NVRTC opens its companion by name alone. In a wheel or a conda environment, the loader would not find it.
  const Path companion = path.parent_path() / concat("libnvrtc-builtins.so.", version());
  if (path.has_parent_path() && fs::exists(companion)) [[maybe_unused]]
    const SharedLibrary preloaded(companion);
}

void Nvrtc::checkUsable(int capability, const std::optional<Gpu> &gpu) const {
  if (major < 12)
    fail("NVRTC ", version(), " is too old");
  if (gpu && major > gpu->driverVersion / 1000)
    fail("NVRTC ", version(), " is newer than the driver, which serves CUDA ", gpu->driverVersion / 1000, ".",
         gpu->driverVersion % 1000 / 10);
  int count = 0;
  api->nvrtcGetNumSupportedArchs(&count);
  std::vector<int> architectures(count);
  api->nvrtcGetSupportedArchs(architectures.data());
  if (std::ranges::find(architectures, capability) == architectures.end())
    fail("NVRTC ", version(), " cannot compile for sm_", capability);
}

Nvrtc Nvrtc::find(const Path &location, int capability, const std::optional<Gpu> &gpu) {
  const LibrarySearch search = {{"libnvrtc.so.13", "libnvrtc.so.12"}, {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"}};
  std::vector<Path> candidates;
  if (location.empty())
    candidates = search.inUsualPlaces();
  else if (fs::is_directory(location))
    candidates = search.under(fs::absolute(location));
  else
    candidates = {fs::absolute(location)};

  std::string problems;
  for (const Path &candidate : candidates) {
    bool loaded = false;
    try {
      Nvrtc nvrtc(candidate);
      loaded = true;
      nvrtc.checkUsable(capability, gpu);
      return nvrtc;
    } catch (const Error &error) {
      // A bare name that does not load is simply not installed.
      if ((loaded || candidate.has_parent_path()) && problems.find(error.what()) == std::string::npos)
        problems += concat("\n  ", candidate.string(), ": ", error.what());
    }
  }
  const bool needsTwelve = gpu && gpu->driverVersion < 13000;
  fail("--target cuda needs NVRTC 12 or 13, and found ", problems.empty() ? "none" : "none that serves",
       location.empty() ? "" : " at " + location.string(), problems.empty() ? "." : ":", problems,
       "\nGet it with 'pip install ", needsTwelve ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc",
       "', 'conda install -c conda-forge cuda-nvrtc' or a CUDA toolkit, or name it with --nvrtc PATH. --target cpu "
       "needs none");
}

CompiledKernel Nvrtc::compile(const std::string &name, const std::string &source, const Headers &headers,
                              const std::vector<std::string> &options) const {
  std::vector<const char *> headerNames;
  std::vector<const char *> headerTexts;
  for (const auto &[headerName, text] : headers) {
    headerNames.push_back(headerName.c_str());
    headerTexts.push_back(text.c_str());
  }
  std::vector<const char *> arguments;
  std::ranges::transform(options, std::back_inserter(arguments), &std::string::c_str);

  nvrtcProgram program = nullptr;
  nvrtcResult status =
      api->nvrtcCreateProgram(&program, source.c_str(), (name + ".cu").c_str(), static_cast<int>(headers.size()),
                              headerTexts.data(), headerNames.data());
  if (status == NVRTC_SUCCESS)
    status = api->nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  const auto fetch = [&](auto *sizeOf, auto *get, bool isText) {
    size_t size = 0;
    sizeOf(program, &size);
    std::string bytes(size, '\0');
    get(program, bytes.data());
    return isText ? bytes.substr(0, bytes.find('\0')) : bytes;
  };
  CompiledKernel kernel = {fetch(api->nvrtcGetCUBINSize, api->nvrtcGetCUBIN, false),
                           fetch(api->nvrtcGetPTXSize, api->nvrtcGetPTX, true),
                           fetch(api->nvrtcGetProgramLogSize, api->nvrtcGetProgramLog, true)};
  api->nvrtcDestroyProgram(&program);
  if (status != NVRTC_SUCCESS)
    fail("NVRTC ", version(), " cannot compile ", name, " (", api->nvrtcGetErrorString(status),
         "). --dump-ir DIR keeps its source.\n", kernel.log);
  return kernel;
}

} // namespace mlac::cuda
