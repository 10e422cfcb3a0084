//! The program as users run it.

mod support;
