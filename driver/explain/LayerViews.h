// One layer of each kind as a graph, at each stage of the pipeline.
#pragma once

#include "driver/Outline.h"
#include "support/Json.h"

#include "mlir/IR/OwningOpRef.h"

namespace mlac {

struct Stage {
  std::string name, summary;
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

/// Most lines of IR outlast a pass, so the page holds each text once and refers to it by number.
class Texts {
public:
  int add(llvm::StringRef text) {
    const auto [entry, isNew] = numbers.try_emplace(text, static_cast<int>(texts.size()));
    if (isNew)
      texts.push_back(text.str());
    return entry->second;
  }
  const std::vector<std::string> &all() const { return texts; }

private:
  llvm::StringMap<int> numbers;
  std::vector<std::string> texts;
};

/// The module with only its programs for the smallest and the largest steps.
mlir::OwningOpRef<mlir::ModuleOp> copyForDrawing(mlir::ModuleOp module);

/// The data of page/layer.js.
Json describeLayers(llvm::ArrayRef<Stage> stages, const Outline &outline, Texts &texts);

} // namespace mlac
