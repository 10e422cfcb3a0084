//! Code objects: symbols, source lines, inlining and unwinding.
