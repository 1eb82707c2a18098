// Open MPI's functions and handles that mlac uses.
#pragma once

#include "support/SharedLibrary.h"

#define OMPI_SKIP_MPICXX // the C++ bindings would need the library at link time
#include <mpi.h>

// mpi.h defines each handle, such as MPI_COMM_WORLD, as the address of a global. Here it is looked up instead.
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) library[#global]

namespace mlac::mpi {

/// A call that fails ends the whole job with MPI's own message, so none has a status to check.
struct Library {
  SharedLibrary library{"libmpi.so.40"}; // Open MPI 3 to 5

  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Datatype byte = MPI_BYTE, float32 = MPI_FLOAT, int64 = MPI_INT64_T;
  MPI_Op sum = MPI_SUM, minimum = MPI_MIN;
  MPI_Info noInfo = MPI_INFO_NULL;

  // NOLINTBEGIN(readability-identifier-naming): MPI's own names.
  MLAC_IMPORT(MPI_Init_thread);
  MLAC_IMPORT(MPI_Finalize);
  MLAC_IMPORT(MPI_Comm_rank);
  MLAC_IMPORT(MPI_Comm_size);
  MLAC_IMPORT(MPI_Comm_split_type);
  MLAC_IMPORT(MPI_Send);
  MLAC_IMPORT(MPI_Isend);
  MLAC_IMPORT(MPI_Request_free);
  MLAC_IMPORT(MPI_Iprobe);
  MLAC_IMPORT(MPI_Recv);
  MLAC_IMPORT(MPI_Barrier);
  MLAC_IMPORT(MPI_Bcast);
  MLAC_IMPORT(MPI_Allreduce);
  MLAC_IMPORT(MPI_Allgather);
  // NOLINTEND(readability-identifier-naming)

  bool hasMessage(int from, int tag) const {
    int found = 0;
    MPI_Iprobe(from, tag, world, &found, MPI_STATUS_IGNORE);
    return found != 0;
  }
};

/// The tags of the messages between two ranks.
constexpr int kOrderTag = 1, kHeartbeatTag = 2;

} // namespace mlac::mpi
