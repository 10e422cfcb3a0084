! Crashes with arrays of every kind on its stack.
module state
  implicit none
  type point
    integer :: id
    real(8) :: x(2)
  end type
  real(8), allocatable :: field(:, :), unused(:)
  integer :: steps = 12
contains
  subroutine sweep(row, n, label, p)
    real(8), intent(in) :: row(:)
    integer, intent(in) :: n
    character(len=*), intent(in) :: label
    type(point), intent(in) :: p
    integer :: squares(-1:n), i
    integer, pointer, volatile :: nowhere
    do i = -1, n
      squares(i) = i * i
    end do
    nullify(nowhere)
    nowhere = squares(n) + int(row(2)) + len(label) + p%id
    print *, squares, label, row
  end subroutine
end module

program variables
  use state
  implicit none
  integer :: i, j
  allocate(field(2, 3))
  field = reshape([((10 * i + j, i = 1, 2), j = 1, 3)], [2, 3])
  call sweep(field(2, :), 3, 'north', point(4, [0.5d0, 1.5d0]))
end program
