#pragma once

#include "frontends/checkpoint/TensorStore.h"

#include <memory>

namespace mlac {

/// Finds a tensor also where another tool has saved it: under the prefix of a vision wrapper, or as a part of a
/// layer's stacked experts.
std::unique_ptr<TensorStore> withOtherSpellings(std::unique_ptr<TensorStore> store);

} // namespace mlac
