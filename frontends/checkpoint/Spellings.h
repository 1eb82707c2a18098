#pragma once

#include "frontends/checkpoint/TensorStore.h"

#include <memory>

namespace mlac {

/// Finds a tensor also where another tool has saved it: under the prefix of a vision wrapper, or as a part of a
/// layer's stacked experts.
std::unique_ptr<TensorStore> withOtherSpellings(std::unique_ptr<TensorStore> store);

/// The names that a model's tensor or layer may have in a checkpoint, its own first.
std::vector<std::string> spellingsOf(const std::string &name);

/// The names that a stored tensor may have in the model. A stack of experts stands for its first.
std::vector<std::string> meaningsOf(const std::string &stored);

} // namespace mlac
