// How tuning reaches the lowering: through two attributes of the module, so that a dump compiles on as it began.
#pragma once

#include "dialects/plan/Plan.h"
#include "passes/lowering/Site.h"

namespace mlac {

/// Adds to `plan.tuning`, or replaces its entries.
void setVariants(mlir::ModuleOp module, const Variants &variants);
/// Empty where `plan.tuning` names none.
std::string tunedVariant(mlir::ModuleOp module, const std::string &site);
void clearVariants(mlir::ModuleOp module);

/// Sets `plan.trial`. Each site that `plan.tuning` does not list then takes the variant of this number, or else its
/// first, and each launch says its site.
void setTrial(mlir::ModuleOp module, int64_t number);

/// Picks among a site's variants. In a trial it also describes the site.
std::pair<size_t, mlir::Attribute> pickVariant(mlir::ModuleOp module, const std::string &site,
                                               llvm::ArrayRef<std::string> names);

constexpr llvm::StringLiteral kSiteName = "site";
/// Nothing outside a trial, or for a launch that has no variants.
std::optional<Site> siteOf(plan::LaunchOp launch);

} // namespace mlac
