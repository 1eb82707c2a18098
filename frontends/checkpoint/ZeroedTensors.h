// A downloader may make a file at its full size first, and what it never writes then reads as zeros.
#pragma once

#include "frontends/checkpoint/CheckedTensors.h"
#include "frontends/checkpoint/Weight.h"

#include <functional>

namespace mlac {

/// Gives rows of a weight, with the columns of each group together.
using RowReader = std::function<WeightRows(int64_t firstRow, int64_t rows)>;

/// Refuses zeros in the tensors of `weight` that padding, pruning and training cannot explain. Of a sound weight it
/// reads only the ends. `scales` names their tensor, and is empty for plain floats.
void refuseZeroedTensors(const CheckedTensors &tensors, const WeightName &weight, const std::string &scales,
                         const RowReader &read);

} // namespace mlac
