! Crashes with arrays that do not start at 1, or run backwards.
program bounds
  integer :: grid(0:1, -1:1)
  grid = reshape([1, 2, 3, 4, 5, 6], [2, 3])
  call fall(grid(1:0:-1, 0))
contains
  subroutine fall(backwards)
    integer :: backwards(:)
    integer, pointer, volatile :: nowhere
    nullify(nowhere)
    nowhere = backwards(1)
  end subroutine
end program
