#include "codegen/cpu/NativeCode.h"

#include "support/Error.h"

#include "llvm/ExecutionEngine/RTDyldMemoryManager.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;

namespace mlac::cpu {
namespace {

/// Gives LLVM's loader one page-aligned stretch for all sections. Their references to each other are relative, so
/// the stretch works at any other page too.
class OneStretch final : public RTDyldMemoryManager {
public:
  explicit OneStretch(size_t capacity) : pages(capacity / sizeof(Page) + 2) {}

  StringRef contents() const { return {reinterpret_cast<const char *>(pages.data()), used}; }

  uint8_t *allocateCodeSection(uintptr_t size, unsigned alignment, unsigned, StringRef) override {
    const size_t start = alignTo(used, std::max(alignment, 1U));
    used = start + size;
    assert(used <= pages.size() * sizeof(Page));
    return reinterpret_cast<uint8_t *>(pages.data()) + start;
  }
  uint8_t *allocateDataSection(uintptr_t size, unsigned alignment, unsigned id, StringRef name, bool) override {
    return allocateCodeSection(size, alignment, id, name);
  }
  void registerEHFrames(uint8_t *, uint64_t, size_t) override {}
  bool finalizeMemory(std::string *) override { return false; }

private:
  struct alignas(4096) Page {
    std::array<char, 4096> bytes;
  };
  std::vector<Page> pages;
  size_t used = 0;
};

} // namespace

NativeCompiler::NativeCompiler(const std::vector<std::string> &features) {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  const Triple triple(sys::getProcessTriple());
  std::string problem;
  const Target *target = TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    fail("LLVM cannot generate code for this machine: ", problem);
  std::string list;
  for (const std::string &feature : features)
    list += (list.empty() ? "+" : ",+") + feature;
  if (is_contained(features, "avx512vnni")) // or LLVM would take vpdpwssd apart
    list += ",+fast-dpwssd";
  machine.reset(target->createTargetMachine(triple, "generic", list, {}, Reloc::PIC_, CodeModel::Small));
}

NativeCompiler::~NativeCompiler() = default;

void NativeCompiler::optimise(Module &module) const {
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  for (Function &function : module)
    if (!function.isDeclaration()) {
      function.addFnAttr("no-builtins"); // no loop may become a call to memset
      function.setDoesNotThrow();
      function.addParamAttr(0, Attribute::NoAlias);
    }

  // The kernels come vectorised and unrolled.
  PipelineTuningOptions tuning;
  tuning.LoopUnrolling = tuning.LoopVectorization = tuning.LoopInterleaving = false;
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager callGraph;
  ModuleAnalysisManager modules;
  PassBuilder builder(machine.get(), tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  builder.buildPerModuleDefaultPipeline(OptimizationLevel::O2).run(module, modules);
}

std::string NativeCompiler::emit(const Module &module, bool asText) const {
  SmallString<0> bytes;
  raw_svector_ostream stream(bytes);
  legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                   asText ? CodeGenFileType::AssemblyFile : CodeGenFileType::ObjectFile))
    fail("LLVM cannot write code for this machine");
  passes.run(*CloneModule(module)); // generating code changes the IR
  return bytes.str().str();
}

std::string NativeCompiler::assembly(const Module &module) const { return emit(module, true); }

Image NativeCompiler::link(const Module &module) const {
  const std::string bytes = emit(module, false);
  const auto object = cantFail(object::ObjectFile::createObjectFile({bytes, "kernels"}));
  for (const object::SymbolRef &symbol : object->symbols())
    if (cantFail(symbol.getFlags()) & object::SymbolRef::SF_Undefined)
      fail("the CPU kernels would need the library function ", cantFail(symbol.getName()).str(), " on this processor");

  OneStretch memory(2 * bytes.size());
  RuntimeDyld loader(memory, memory);
  loader.loadObject(*object);
  loader.resolveRelocations();
  if (loader.hasError())
    fail("LLVM cannot link the CPU kernels: ", loader.getErrorString().str());
  Image image = {memory.contents().str(), {}};
  for (const Function &function : module)
    if (!function.isDeclaration())
      image.functions[function.getName()] =
          static_cast<const char *>(loader.getSymbolLocalAddress(function.getName())) - memory.contents().data();
  return image;
}

} // namespace mlac::cpu
