//! The values that a kernel was launched with.

use wavetrap_model::Argument;

use super::Dump;
use crate::cubin::Parameter;

impl Dump {
    pub(super) fn grid_arguments(&self, grid: usize) -> Option<Vec<Argument>> {
        let place = self.code.place(self.grid_scope(grid), self.tables.grids[grid].entry)?;
        let parameters = place.cubin.parameters(place.cubin.kernel_at(place.address)?);
        Some(parameters.into_iter().zip(1..).map(|(it, at)| self.argument(grid, it, at)).collect())
    }

    fn argument(&self, grid: usize, parameter: Parameter, position: u32) -> Argument {
        let Parameter { offset, size, declaration } = parameter;
        let mut bytes = vec![0; size.into()];
        let read = self.read_arguments(grid, offset.into(), &mut bytes);
        let argument = declaration.argument(position, read.map(|()| &bytes[..]));
        let start = |at| self.global_range(at).filter(|it| it.address == at);
        Argument {
            buffer_size: argument.pointer.and_then(start).map(|range| range.size),
            ..argument
        }
    }
}
