! A plate whose columns are shared out among plain processes, with one wrong cell on rank 2.
program plate
  implicit none
  real(8), allocatable :: cells(:, :)
  integer :: rank, ranks, i, j
  character(8) :: text
  call get_environment_variable('RANK', text)
  read (text, *) rank
  call get_environment_variable('WORLD_SIZE', text)
  read (text, *) ranks
  allocate(cells(100, 8 / ranks))
  do j = 1, 8 / ranks
    do i = 1, 100
      cells(i, j) = 1000 * (rank * 8 / ranks + j) + i
    end do
  end do
  if (rank == 2) cells(17, 2) = -1
  print *, sum(cells) ! # filled
end program
