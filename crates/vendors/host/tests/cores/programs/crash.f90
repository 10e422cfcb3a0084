! Writes through a bad pointer, in a module procedure.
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
  use iso_c_binding
  integer :: value
  integer, pointer :: cell
  integer(c_intptr_t), volatile :: address = 4656
  call c_f_pointer(transfer(address, c_null_ptr), cell)
  call halo(cell, value)
  print *, cell
end subroutine

program solver
  call sweep(command_argument_count())
end program
