//! From facts to findings: joining, merging, cause and consequence.
