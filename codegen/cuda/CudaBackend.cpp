#include "codegen/cuda/CudaBackend.h"

#include "codegen/cuda/KernelCache.h"
#include "codegen/cuda/Source.h"
#include "codegen/cuda/Templates.h"
#include "support/Checksum.h"
#include "support/Parallel.h"

#include <atomic>
#include <regex>

namespace mlac {
namespace {

using namespace cuda;

int reportedNumber(const std::string &name, const CompiledKernel &kernel, const std::string &what) {
  std::smatch match;
  if (!std::regex_search(kernel.log, match, std::regex(R"((\d+) )" + what)))
    fail("NVRTC's log for ", name, " does not give its ", what, ", so a spill would go unseen. It reads:\n",
         kernel.log);
  return std::stoi(match[1]);
}

KernelUsage usageOf(const std::string &name, const CompiledKernel &kernel) {
  const std::string declaration = name + kSharedBytesSuffix.str() + " = ";
  const size_t position = kernel.ptx.find(declaration);
  if (position == std::string::npos)
    fail("the PTX of ", name, " does not state its shared memory");
  return {name, reportedNumber(name, kernel, "registers"),
          std::stoi(kernel.ptx.substr(position + declaration.size(), 10)),
          reportedNumber(name, kernel, "bytes spill stores"),
          kernel.log.find("instructions are serialized") != std::string::npos};
}

class CudaBackend final : public Backend {
public:
  explicit CudaBackend(const CudaBackendOptions &options)
      : target(options.target), templates(loadTemplates(options.kernelFolder)),
        nvrtc(Nvrtc::find(options.nvrtc, target.capability, options.gpu)),
        flags({concat("--gpu-architecture=", target.name, target.hasWgmma ? "a" : ""), "--std=c++20",
               "--device-as-default-execution-space", "--ptxas-options=--verbose"}) {
    // Where there is a driver, NVRTC would keep kernels too, and give them back without ptxas's report.
    if (nvrtc.hasOwnCache())
      flags.emplace_back("--no-cache");
    keyPrefix = nvrtc.version();
    for (const std::string &flag : flags)
      keyPrefix += " " + flag;
  }

  GeneratedCode generate(ExportedPlan &exported, Manifest &, const DumpSink &dump, const Progress &progress) override {
    const std::vector<EntryPoint> &entries = exported.entryPoints;
    std::vector<CompiledKernel> kernels(entries.size());
    std::atomic<int64_t> done = 0;
    constexpr int kMaxThreads = 16; // each NVRTC takes about 60 MiB
    parallelFor(std::ssize(entries), std::min(availableThreads(), kMaxThreads), [&](int64_t index, int) {
      kernels[index] = compile(entries[index], /*sharesSm=*/true, dump);
      // A spill costs more than having the SM alone.
      if (usageOf(entries[index].name, kernels[index]).spillBytes > 0)
        kernels[index] = compile(entries[index], /*sharesSm=*/false, dump);
      progress("Compiling kernels", ++done, std::ssize(entries));
    });

    GeneratedCode code;
    for (auto [kernel, compiled] : llvm::zip(exported.plan.kernels, kernels)) {
      kernel.sharedBytes = code.usage.emplace_back(usageOf(kernel.name, compiled)).sharedBytes;
      code.files[cubinFile(kernel.name)] = std::move(compiled.cubin);
      code.files[ptxFile(kernel.name)] = std::move(compiled.ptx);
    }
    return code;
  }

private:
  CompiledKernel compile(const EntryPoint &entry, bool sharesSm, const DumpSink &dump) const {
    const std::string source = emitSource(entry, target, sharesSm);
    if (dump)
      dump(entry.name + ".cu", source);
    const Headers headers = includedBy(source, templates);
    std::string key = keyPrefix + "\n" + source;
    for (const auto &[name, text] : headers)
      key += concat("\n", name, " ", digestOf(text));
    std::optional<CompiledKernel> kernel = cache.find(key);
    if (!kernel) {
      kernel = nvrtc.compile(entry.name, source, headers, flags);
      usageOf(entry.name, *kernel); // a kernel whose log cannot be read is not kept
      cache.store(key, *kernel);
    }
    if (dump)
      dump(entry.name + ".ptx", kernel->ptx);
    return *kernel;
  }

  Architecture target;
  Headers templates;
  Nvrtc nvrtc;
  std::vector<std::string> flags;
  std::string keyPrefix; ///< all but the source and its headers that a kernel depends on
  KernelCache cache;
};

} // namespace

std::unique_ptr<Backend> createCudaBackend(const CudaBackendOptions &options) {
  return std::make_unique<CudaBackend>(options);
}

} // namespace mlac
