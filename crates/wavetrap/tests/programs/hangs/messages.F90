! Ranks 1 and 2 wait for each other, through the module that the macro names.
program messages
  use BINDING
  implicit none
  integer :: rank, value, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (rank == 1 .or. rank == 2) then
    call MPI_Recv(value, 1, MPI_INTEGER, 3 - rank, 13, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! receives
  end if
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
