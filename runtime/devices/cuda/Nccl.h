// NCCL's functions that mlac calls.
#pragma once

#include "support/SharedLibrary.h"

#include <nccl.h>

namespace mlac::nccl {

struct Library {
  /// Takes the library that $MLAC_NCCL names, or else the first of the usual places that loads.
  static Library find();
  void check(ncclResult_t status, const char *action) const;

  SharedLibrary library;
  MLAC_IMPORT(ncclGetErrorString);
  MLAC_IMPORT(ncclGetLastError);
  MLAC_IMPORT(ncclGetUniqueId);
  MLAC_IMPORT(ncclCommInitRank);
  MLAC_IMPORT(ncclCommAbort);
  MLAC_IMPORT(ncclCommGetAsyncError);
  MLAC_IMPORT(ncclAllReduce);
  MLAC_IMPORT(ncclAllGather);
};

} // namespace mlac::nccl
