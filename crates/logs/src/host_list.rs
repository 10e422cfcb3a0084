//! Slurm's lists of hosts, such as `node[01-03,17],login2`.

/// No machine has more.
const MOST: usize = 1 << 17;

/// The hosts, without their domains. `None` for a list that is cut short or damaged.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut is_inside = false;
    let is_separator = |letter: char| {
        is_inside = letter == '[' || (is_inside && letter != ']');
        letter == ',' && !is_inside
    };
    let mut hosts = Vec::new();
    for name in list.split(is_separator) {
        hosts.extend(names(name)?);
        (hosts.len() <= MOST).then_some(())?;
    }
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    hosts.iter().all(|host| !host.is_empty() && host.chars().all(is_plain)).then_some(())?;
    for host in hosts.iter_mut().filter(|host| host.starts_with(char::is_alphabetic)) {
        host.truncate(host.find('.').unwrap_or(host.len()));
    }
    Some(hosts)
}

fn names(mut pattern: &str) -> Option<Vec<String>> {
    (pattern.len() <= 1 << 16).then_some(())?;
    let mut names = vec![String::new()];
    while let Some((text, rest)) = pattern.split_once('[') {
        let (ranges, rest) = rest.split_once(']')?;
        let mut longer = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            for number in first.parse::<u32>().ok()?..=last.parse().ok()? {
                let width = first.len().min(10);
                longer.extend(names.iter().map(|name| format!("{name}{text}{number:0width$}")));
                (longer.len() <= MOST && text.len() < 256).then_some(())?;
            }
        }
        (names, pattern) = (longer, rest);
        names.first().filter(|name| name.len() < 256)?;
    }
    (pattern.len() < 256).then(|| names.into_iter().map(|name| name + pattern).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_a_cut_list_is_refused() {
        let hosts = expand("n[08-10,3],x[1-2]b0.site.org,lone").unwrap();
        assert_eq!(hosts, ["n08", "n09", "n10", "n3", "x1b0", "x2b0", "lone"]);
        for damaged in ["n[01-0+", "gpu-node-1+", "None assigned", "", "n[1-999999999]", "n[3-1]"] {
            assert_eq!(expand(damaged), None, "{damaged}");
        }
    }
}
