//! Numbers and words as they are shown to people.

/// `270,336`
pub fn thousands(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `270,336 threads`, `1 thread`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(count), if count == 1 { "" } else { "s" })
}

/// `47,616 bytes`, or `1 GiB` and `1.5 MiB` from a mebibyte up.
pub fn byte_size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) if bytes.trailing_zeros() >= shift => {
            format!("{} {unit}", bytes >> shift)
        }
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << shift) as f64),
        None => counted(bytes, "byte"),
    }
}

/// A word of a suggested command, quoted if the shell would otherwise act on it.
pub fn shell_word(word: &str) -> String {
    let word = word.replace('\0', "");
    shlex::try_quote(&word).map(String::from).unwrap_or_default()
}

/// Sorts `9` before `10`.
pub fn in_order(text: &str) -> Vec<(usize, String)> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| {
        (
            if run[0].is_ascii_digit() { run.len() } else { usize::MAX },
            String::from_utf8_lossy(run).into(),
        )
    };
    runs.map(key).collect()
}

/// Rows under their headings, each column as wide as its widest cell.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(headings).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact_while_they_are_small() {
        assert_eq!(
            [1, 47_616, 3 << 19, 1 << 30].map(byte_size),
            ["1 byte", "47,616 bytes", "1.5 MiB", "1 GiB"]
        );
    }
}
