! Strings and arrays whose sizes are known only at run time. With an argument it waits.
module grid
  type patch
    character(len=:), allocatable :: label
    integer, allocatable :: ghosts(:)
  end type
  character(len=:), allocatable :: case_name, unnamed
  real(8), allocatable :: depth(:,:)
  type(patch) :: patches(2)
end module

program deferred
  use grid
  character(len=:), allocatable :: own
  case_name = "estuary"
  own = "tide  "
  allocate(depth(-1:1, 2))
  depth = reshape([4d0, 9d0, 2d0, 7d0, 1d0, 3d0], [3, 2])
  patches(1)%label = "north"
  patches(1)%ghosts = [5, 6]
  call report(own)
contains
  subroutine report(given)
    character(len=:), allocatable :: given
    integer, allocatable :: level
    level = 8
    if (command_argument_count() > 0) call sleep(300)
    if (level == 8) call abort()
    print *, given
  end subroutine
end program
