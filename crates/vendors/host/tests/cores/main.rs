//! Real cores of the programs in `programs/`.

mod aarch64;
mod crashes;
mod damage;
mod gdb;
mod lookup;
mod program;
