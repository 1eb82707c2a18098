// The few functions of Open MPI that mlac calls. They are declared here so that building needs no MPI.
#pragma once

#include "support/SharedLibrary.h"

namespace mlac::mpi {

using Communicator = struct OpaqueCommunicator *;
using Datatype = struct OpaqueDatatype *;
using Operation = struct OpaqueOperation *;
using Info = struct OpaqueInfo *;
using Request = struct OpaqueRequest *;

// The values of mpi.h's constants.
constexpr int kThreadMultiple = 3, kSharedMemory = 0;
inline const void *const kInPlace = reinterpret_cast<const void *>(1); // NOLINT(performance-no-int-to-ptr)

/// A call that fails ends the whole job with MPI's own message, so none has a status to check. The last parameter of
/// `probe` and `receive` is a status, and null ignores it.
struct Library {
  SharedLibrary library{"libmpi.so.40"}; // Open MPI 3 to 5

  Communicator world = library["ompi_mpi_comm_world"];
  Datatype byte = library["ompi_mpi_byte"], float32 = library["ompi_mpi_float"], int64 = library["ompi_mpi_int64_t"];
  Operation sum = library["ompi_mpi_op_sum"], minimum = library["ompi_mpi_op_min"];
  Info noInfo = library["ompi_mpi_info_null"];

  int (*init)(int *, char ***, int, int *) = library["MPI_Init_thread"];
  int (*finalise)() = library["MPI_Finalize"];
  int (*getRank)(Communicator, int *) = library["MPI_Comm_rank"];
  int (*getSize)(Communicator, int *) = library["MPI_Comm_size"];
  int (*split)(Communicator, int, int, Info, Communicator *) = library["MPI_Comm_split_type"];
  int (*send)(const void *, int, Datatype, int, int, Communicator) = library["MPI_Send"];
  int (*startSend)(const void *, int, Datatype, int, int, Communicator, Request *) = library["MPI_Isend"];
  int (*forget)(Request *) = library["MPI_Request_free"];
  int (*probe)(int, int, Communicator, int *, void *) = library["MPI_Iprobe"];
  int (*receive)(void *, int, Datatype, int, int, Communicator, void *) = library["MPI_Recv"];
  int (*barrier)(Communicator) = library["MPI_Barrier"];
  int (*broadcast)(void *, int, Datatype, int, Communicator) = library["MPI_Bcast"];
  int (*allReduce)(const void *, void *, int, Datatype, Operation, Communicator) = library["MPI_Allreduce"];
  int (*allGather)(const void *, int, Datatype, void *, int, Datatype, Communicator) = library["MPI_Allgather"];

  bool hasMessage(int from, int tag) const {
    int found = 0;
    probe(from, tag, world, &found, nullptr);
    return found != 0;
  }
};

/// The tags of the messages between two ranks.
constexpr int kOrderTag = 1, kHeartbeatTag = 2;

} // namespace mlac::mpi
