#include "driver/dumps/Listing.h"

#include "dialects/plan/Plan.h"
#include "support/Error.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace mlac {
namespace {

/// The first launch that writes into a buffer, with its name for the pointer.
std::optional<std::pair<plan::LaunchOp, StringRef>> firstWriterOf(Operation *buffer) {
  std::optional<std::pair<plan::LaunchOp, StringRef>> first;
  const auto position = [&](Operation *op) { return buffer->getBlock()->findAncestorOpInBlock(*op); };
  for (OpOperand &use : buffer->getUses())
    if (auto launch = dyn_cast<plan::LaunchOp>(use.getOwner());
        launch && use.getOperandNumber() >= launch.getReads().size() &&
        (!first ||
         (launch->getBlock() == first->first->getBlock() ? launch->isBeforeInBlock(first->first)
                                                         : position(launch)->isBeforeInBlock(position(first->first)))))
      first = {launch, launch.getPointerNames()[use.getOperandNumber()]};
  return first;
}

/// What the op's value is, such as "model.layers.3.mlp.up_proj" or just "rope".
std::string describe(Operation *op) {
  const StringRef mnemonic = op->getName().getStringRef().rsplit('.').second;
  StringRef name = checkpointNameOf(op);
  if (isa<model::LoadOp, plan::AddressOp, model::AnyLinear>(op))
    return name.str();
  if (!isPreparation(op))
    return (name.consume_back(".weight") ? name : mnemonic).str();
  if (const auto writer = isa<plan::BufferOp>(op) ? firstWriterOf(op) : std::nullopt)
    return concat(checkpointNameOf(writer->first).str(), ".", writer->second.str());
  return concat(name.str(), ".", mnemonic.str());
}

/// Only letters, digits and underscores, so that an editor or a regular expression takes a name as one word.
std::string valueName(StringRef layer, StringRef description) {
  const std::string path = layerIn(description) == layer ? description.str() : (layer + "." + description).str();
  StringRef rest = StringRef(path).ltrim('.');
  rest.consume_front("model.");
  std::string name;
  for (const char letter : rest)
    if (llvm::isAlnum(letter) || !name.ends_with('_'))
      name += llvm::isAlnum(letter) ? letter : '_';
  return name;
}

StringRef findLayer(ModuleOp module, const Layers &layers, StringRef wanted) {
  llvm::SetVector<StringRef> known;
  module.walk([&](Operation *op) { known.insert(layers.of(op)); });
  known.remove("");
  for (const StringRef layer : known)
    if (layer == wanted || layer.ends_with(("." + wanted).str()))
      return layer;
  fail("the model has no layer ", wanted.str(),
       known.empty() ? "" : concat(". Its layers are ", known.front().str(), " to ", known.back().str()));
}

SmallVector<Operation *> findPrograms(ModuleOp module, StringRef wanted) {
  const SmallVector<Operation *> all = programsOf(module);
  const auto matches = [&](Operation *program) {
    return wanted.empty() || checkpointNameOf(program) == wanted || !program->hasAttr("max_tokens");
  };
  if (!wanted.empty() && llvm::none_of(all, matches))
    fail("the model has no program ", wanted.str(), ". Its programs are ",
         llvm::join(llvm::map_range(all, checkpointNameOf), ", "));
  return llvm::filter_to_vector(all, matches);
}

/// Keeps the op, those around it, and the declarations that it leads to.
void keep(Operation *op, const SymbolTable &symbols, DenseSet<Operation *> &kept) {
  if (!op || !kept.insert(op).second)
    return;
  keep(op->getParentOp(), symbols, kept);
  op->getAttrDictionary().walk([&](FlatSymbolRefAttr symbol) {
    if (Operation *declaration = symbols.lookup(symbol.getAttr()); declaration && !kept.contains(declaration))
      declaration->walk([&](Operation *part) { keep(part, symbols, kept); });
  });
}

} // namespace

void nameValues(ModuleOp module, const Layers &layers) {
  // Passes hand an op's location on to new ops, with whatever name it had.
  module.walk([](Operation *op) {
    if (const auto named = dyn_cast<NameLoc>(op->getLoc()))
      op->setLoc(named.getChildLoc());
  });
  for (Operation *program : programsOf(module)) {
    llvm::StringMap<int> uses;
    program->walk([&](Operation *op) {
      if (op->getNumResults() == 0)
        return;
      std::string name = valueName(layers.of(op), describe(op));
      if (const int number = ++uses[name]; number > 1)
        name += "_" + std::to_string(number);
      op->setLoc(NameLoc::get(StringAttr::get(op->getContext(), name), op->getLoc()));
    });
  }
}

Listing::Listing(ModuleOp module) : module(module), layerMap(module) {
  nameValues(module, layerMap);
  AsmState state(module, OpPrintingFlags().assumeVerified().useLocalScope().printNameLocAsPrefix(), &places);
  llvm::raw_string_ostream stream(whole);
  module->print(stream, state);
  whole += '\n';
  StringRef(whole).split(lines, '\n');
}

std::string Listing::text(const Excerpt &wanted) const {
  if (wanted.layer.empty() && wanted.program.empty())
    return whole;
  const StringRef layer = wanted.layer.empty() ? "" : findLayer(module, layerMap, wanted.layer);
  const SymbolTable symbols(module);
  DenseSet<Operation *> kept;
  const auto keepIfWanted = [&](Operation *op) {
    if (layer.empty() || layerMap.of(op) == layer)
      keep(op, symbols, kept);
  };
  for (Operation *program : findPrograms(module, StringRef(wanted.program).ltrim('@')))
    program->walk(keepIfWanted);
  llvm::for_each(ModuleOp(module).getOps<model::ChoiceOp>(), keepIfWanted);

  std::string excerpt = layer.empty() ? "" : "// One layer, to read. Only a whole dump compiles on.\n";
  append(module, kept, excerpt);
  return excerpt;
}

void Listing::append(Operation *op, const DenseSet<Operation *> &kept, std::string &to) const {
  const StringRef line = indentedLineOf(op);
  to += line.str() + '\n';
  for (Region &region : op->getRegions()) {
    for (Operation &inner : region.getOps())
      if (kept.contains(&inner))
        append(&inner, kept, to);
    to += line.take_while(llvm::isSpace).str() + "}\n";
  }
}

} // namespace mlac
