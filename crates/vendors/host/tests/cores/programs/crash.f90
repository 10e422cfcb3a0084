! Writes through a null pointer, in a module procedure.
module grid
contains
  subroutine halo(cell, value)
    integer, pointer :: cell
    integer :: value
    cell = value ! halo
  end subroutine
end module

subroutine sweep(value)
  use grid
  integer :: value
  integer, pointer, volatile :: cell
  nullify(cell)
  call halo(cell, value)
  print *, cell
end subroutine

program solver
  call sweep(command_argument_count())
end program
